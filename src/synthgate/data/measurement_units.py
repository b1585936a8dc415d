"""Units of measure: checking dimensions, and bringing a table into the declared units (P402-3).

pint takes half a second to load, so nothing here touches it unless a unit is declared.
"""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cache
from itertools import product
from typing import Any

import numpy as np
import polars as pl

from synthgate.data.types import Floats, to_numbers
from synthgate.errors import InputError
from synthgate.spec.sections import ColumnSpec

Columns = Mapping[str, ColumnSpec]

# The currency codes of ISO 4217, up to its amendment 179, with those lately withdrawn.
_CODES = """
    AED AFN ALL AMD ANG AOA ARS AUD AWG AZN BAM BBD BDT BGN BHD BIF BMD BND BOB BOV BRL BSD BTN
    BWP BYN BZD CAD CDF CHE CHF CHW CLF CLP CNY COP COU CRC CUC CUP CVE CZK DJF DKK DOP DZD EGP
    ERN ETB EUR FJD FKP GBP GEL GHS GIP GMD GNF GTQ GYD HKD HNL HRK HTG HUF IDR ILS INR IQD IRR
    ISK JMD JOD JPY KES KGS KHR KMF KPW KRW KWD KYD KZT LAK LBP LKR LRD LSL LYD MAD MDL MGA MKD
    MMK MNT MOP MRU MUR MVR MWK MXN MXV MYR MZN NAD NGN NIO NOK NPR NZD OMR PAB PEN PGK PHP PKR
    PLN PYG QAR RON RSD RUB RWF SAR SBD SCR SDG SEK SGD SHP SLE SLL SOS SRD SSP STN SVC SYP SZL
    THB TJS TMT TND TOP TRY TTD TWD TZS UAH UGX USD USN UYI UYU UYW UZS VED VES VND VUV WST XAD
    XAF XAG XAU XBA XBB XBC XBD XCD XCG XDR XOF XPD XPF XPT XSU XTS XUA XXX YER ZAR ZMW ZWG ZWL
"""
CURRENCIES = tuple(_CODES.split())
# pint does the arithmetic in a unit's text, so a tower of powers would never return.
_PLAIN_POWER = re.compile(r"(\*\*|\^) ?-?\d(\.\d+)?(?![\d.]| *(\*\*|\^))")
_DIGITS_KEPT = 14  # Of the 15 to 17 that a float has.
_LONGEST_SYMBOL = 6  # Each of a word's 2ⁿ spellings in upper and lower case is tried.


@dataclass(frozen=True)
class Conversion:
    """A value in `target` is `scale` times the value in `source`, plus `offset`."""

    source: str
    target: str
    scale: float
    offset: float

    def apply(self, numbers: Floats) -> Floats:
        """Converted numbers, less the rounding error that would carry 175 cm past 1.75 m."""
        converted = numbers * self.scale + self.offset
        size = np.maximum(np.abs(converted), abs(self.offset))
        with np.errstate(all="ignore"):
            grid = 10.0 ** (_DIGITS_KEPT - np.ceil(np.log10(size)))
            rounded = np.round(converted * grid) / grid
        return np.where(np.isfinite(rounded), rounded, converted)


def conversion(source: str, target: str, what: str = "A value") -> Conversion:
    """How `source` becomes `target`. Units of different dimensions are refused."""
    old, new = _unit(source), _unit(target)
    if old.dimensionality != new.dimensionality:
        raise InputError(
            f"{what} is in {source} ({old.dimensionality}), which cannot be converted to "
            f"{target} ({new.dimensionality}); correct one of the two units."
        )
    # The far point keeps an offset such as 273.15 from eating the digits of the scale.
    far = 2.0**30
    try:
        with np.errstate(all="ignore"):
            offset, at_one, at_far = _registry().convert(np.array([0, 1, far]), old, new).tolist()
    except TypeError:
        offset = at_one = at_far = math.nan
    scale = (at_far - offset) / far
    if not math.isclose(offset + scale, at_one):
        raise InputError(
            f"{what} is in {source}, which no scale and offset turn into {target}; "
            "convert it beforehand."
        )
    return Conversion(source, target, float(f"{scale:.16g}"), float(f"{offset:.16g}"))


def unit_table(columns: Columns) -> dict[str, dict[str, str]]:
    """Each declared column's unit and dimension, for the manifest (C40-206)."""
    return {
        name: {"unit": column.unit, "dimension": str(_unit(column.unit).dimensionality)}
        for name, column in columns.items()
        if column.unit is not None
    }


def base_unit(text: str) -> str:
    """The SI unit of the same dimension."""
    return str(_registry().Quantity(1, _unit(text)).to_base_units().units)


def conversion_log(columns: Columns) -> list[dict[str, Any]]:
    """Each conversion that `convert_units` makes, as plain values (P40E-5). All are checked."""
    unit_table(columns)
    return [{"column": name} | asdict(change) for name, change in _conversions(columns).items()]


def convert_units(frame: pl.DataFrame, columns: Columns) -> pl.DataFrame:
    """The frame with each column that has a `synthetic_unit` converted to its `unit`."""
    for name, change in _conversions(columns).items():
        if name not in frame.columns or (change.scale, change.offset) == (1, 0):
            continue
        values = frame[name]
        if not values.dtype.is_numeric() and values.null_count() < len(values):
            raise InputError(
                f"Column {name!r} holds {values.dtype}, not numbers, so it cannot be converted "
                f"from {change.source}; remove its synthetic_unit."
            )
        converted = pl.Series(name, change.apply(to_numbers(values)), nan_to_null=True)
        frame = frame.with_columns(converted)
    return frame


def combined_unit(operator: str, left: str | None, right: str | None, what: str) -> str | None:
    """The unit of `left operator right` on bare numbers. None is a value with no declared unit.

    A product with such a value has no known unit, since the value may be a conversion factor.
    """
    if operator in ("*", "/"):
        if left is None or right is None:
            return None
        return str(_unit(left) * _unit(right) if operator == "*" else _unit(left) / _unit(right))
    if left is None or right is None:
        return left or right
    change = conversion(right, left, f"One side of {what}")
    if (change.scale, change.offset) != (1, 0):
        shift = f" and add {change.offset:g}" if change.offset else ""
        raise InputError(
            f"{what} mixes {left} and {right}; multiply the side in {right} by "
            f"{change.scale:g}{shift}."
        )
    return left


def check_dim(
    formula: Callable[[Any], Any],
    units: Sequence[str],
    expected: str | None = None,
    at: Sequence[float] | None = None,
) -> str:
    """The unit of `formula`, a function of one vector whose entries are in `units` (C40E-6).

    The formula is tried on the values `at`. It is refused if it adds unlike dimensions, if its
    result does not have the dimension of `expected`, or if on bare numbers it would give another
    answer, as metres plus centimetres would.
    """
    numbers = np.array(np.linspace(0.9, 0.3, len(units)) if at is None else at, dtype=float)
    if len(numbers) != len(units):
        raise InputError(f"There are {len(units)} units for {len(numbers)} inputs; give one each.")
    try:
        result = _registry().Quantity(formula(_quantities(numbers, units)))
    except TypeError as error:
        reason = str(error).partition(" See http")[0].rstrip(".")
        raise InputError(f"The formula fails the check of dimensions: {reason}.") from error
    if not np.isclose(result.magnitude, formula(numbers), rtol=1e-9, atol=0, equal_nan=True).all():
        raise InputError(
            f"The formula mixes scales among {', '.join(units)}; give like inputs in one unit."
        )
    found = f"{result.units:~C}" or "1"
    if expected is not None:
        conversion(found, expected, "The formula's result")
    return found


def _quantities(numbers: Floats, units: Sequence[str]) -> Any:
    """A vector with units. pint's own arrays, which more of NumPy accepts, hold only one unit."""
    quantity = _registry().Quantity
    if len(set(units)) == 1:
        return quantity(numbers, _unit(units[0]))
    vector = np.empty(len(units), dtype=object)
    for place, number in enumerate(numbers.tolist()):
        vector[place] = quantity(number, _unit(units[place]))
    return vector


def _conversions(columns: Columns) -> dict[str, Conversion]:
    found = {}
    for name, column in columns.items():
        if column.synthetic_unit is None:
            continue
        if column.unit is None:
            raise InputError(
                f"Column {name!r} has a synthetic_unit but no unit; declare the real table's unit."
            )
        found[name] = conversion(column.synthetic_unit, column.unit, f"Synthetic column {name!r}")
    return found


@cache
def _registry() -> Any:
    """Each currency is a dimension of its own: exchange rates are not fixed."""
    import pint

    registry: Any = pint.UnitRegistry()
    for code in CURRENCIES:
        registry.define(f"{code} = [currency_{code}]")
    return registry


@cache
def _unit(text: str) -> Any:
    if len(text) > 100 or re.search(r"\*\*|\^", _PLAIN_POWER.sub("", text)):
        raise _unknown_unit_error(text[:100])
    try:
        return _registry().parse_units(text)
    except Exception as error:  # pint's parser raises many unrelated types.
        raise _unknown_unit_error(text) from error


def _unknown_unit_error(text: str) -> InputError:
    """Letter case is never guessed: MWH could be MWh or mWh."""
    is_known = _registry().parse_unit_name
    words = (word for word in re.findall("[A-Za-z]+", text) if not is_known(word))
    word = next((word for word in words if len(word) <= _LONGEST_SYMBOL), "")
    spellings = map("".join, product(*zip(word.lower(), word.upper(), strict=True)))
    meant = " or ".join(repr(each) for each in spellings if each and is_known(each))
    return InputError(
        f"{text!r:.60} is not a known unit; write one such as 'm', 'kg/m^3' or 'degC', or an "
        "ISO 4217 currency such as 'USD'."
        + (f" Letter case matters: for {word!r}, did you mean {meant}?" if meant else "")
    )
