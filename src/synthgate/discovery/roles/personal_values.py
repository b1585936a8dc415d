"""Exposure, among the values that a column would publish, any that point to people.

It reads exact values, so what it finds may stop a run and must never steer one.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from synthgate.data.text.cell_forms import forms_of, holds_contact
from synthgate.data.text.person_names import is_known_name, mentions_name
from synthgate.discovery.roles.identifiers import FEW_VALUES, ColumnValues
from synthgate.discovery.roles.name_hints import Hint
from synthgate.limits import FEWEST_UNITS

# The shares and counts in this file are round numbers, not tuned.
_LONG_NUMBER = r"^\d{10,12}$|^\d{15,16}$"


@dataclass(frozen=True)
class Exposure:
    """What publishing a column would give away."""

    what: str
    kind: str
    """The placeholder that would suit."""


def find_personal_values(values: ColumnValues, hint: Hint, least_rows: int) -> Exposure | None:
    """Among the values that at least `least_rows` rows have."""
    common = values.counts >= least_rows
    cells, counts = values.distinct.filter(common).cast(pl.String), values.counts[common]

    def some(what: str, kind: str, chosen: pl.Series, share: float, fewest: int) -> Exposure | None:
        if chosen.sum() < max(fewest, share * len(cells)):
            return None
        return Exposure(f"seems to hold {what}, such as {cells.filter(chosen).min()!r:.60}", kind)

    is_long = cells.str.contains(_LONG_NUMBER) & ~cells.str.ends_with("00")
    is_long &= pl.Series(counts >= FEWEST_UNITS) & (not hint.is_ordinary)
    is_named = cells.is_not_null() & ("person" in (hint.of or ""))
    found = some("people's names or keys", hint.kind or "identifier", is_named, 1, FEW_VALUES + 1)
    found = found or some("telephone or account numbers", "identifier", is_long, 0.8, FEW_VALUES)
    if found or values.distinct.dtype != pl.String:
        return found
    forms = forms_of(cells)
    is_contact = holds_contact(cells) & ((forms != "ip_address") | (not hint.is_ordinary))
    # Some places and products have a person's name, so one among many proves nothing.
    found = (
        some("contacts", "identifier", is_contact, 0, 1)
        or some("street addresses", "address", forms == "address", 0.2, 3)
        or some("people's names", "name", forms == "name", 0.4, 3)
        or some("people's names", "name", mentions_name(cells), 0.1, 1)
    )
    if found or hint.is_ordinary or len(cells) <= 2 * FEW_VALUES:
        return found
    return some("given names or surnames", "last_name", is_known_name(cells), 0.85, 1)


def find_real_keys(
    values: ColumnValues, keys: Mapping[str, ColumnValues], rate: float
) -> Exposure | None:
    """Common values that are another column's keys, as a manager's is an employee's.

    The keys are those of a share `rate` of the rows.
    """
    common = values.distinct.filter(values.counts >= FEWEST_UNITS // 2)
    for name, key in keys.items():
        if key.distinct.dtype == common.dtype:
            shared = common.is_in(key.distinct.implode()).sum()
            if shared >= max(3, 0.6 * rate * len(common)) and not _is_chance(common, key.distinct):
                return Exposure(f"holds values of {name!r}, which seem to be keys", "identifier")
    return None


def _is_chance(values: pl.Series, keys: pl.Series) -> bool:
    """Any small amount is among keys that count up from about 1, and so are its neighbours."""
    if keys.dtype == pl.String:
        return False
    own, all_keys = values.to_numpy(), keys.to_numpy()
    beside = np.mean([np.isin(own + step, all_keys).mean() for step in (-2, -1, 1, 2)])
    is_low = all_keys.min() < np.ptp(all_keys.astype(float)) / 2
    return bool(is_low and beside > np.isin(own, all_keys).mean() / 2)
