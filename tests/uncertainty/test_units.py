import subprocess
import sys

import numpy as np
import pint
import polars as pl
import pytest

import synthgate as sg
from synthgate.data.measurement_units import (
    CURRENCIES,
    check_dim,
    combined_unit,
    conversion,
    conversion_log,
    convert_units,
    unit_table,
)
from synthgate.errors import InputError
from synthgate.spec.sections import ColumnSpec
from tests.support import people


def test_converted_values_equal_the_real_ones_exactly():
    columns = {
        "*": ColumnSpec(unit="m", synthetic_unit="cm"),
        "heat": ColumnSpec(unit="degC", synthetic_unit="degF"),
        "mass": ColumnSpec(unit="kg"),
    }
    frame = pl.DataFrame(
        {"*": [175, 57, None], "heat": [32, 98.6, -40], "mass": [1, 2, 3]}, strict=False
    )
    assert convert_units(frame, columns).to_dict(as_series=False) == {
        "*": [1.75, 0.57, None],
        "heat": [0, 37, -40],
        "mass": [1, 2, 3],
    }
    assert conversion_log(columns)[0] == {
        "column": "*",
        "source": "cm",
        "target": "m",
        "scale": 0.01,
        "offset": 0,
    }
    assert unit_table(columns)["mass"] == {"unit": "kg", "dimension": "[mass]"}


@pytest.mark.parametrize(
    ("source", "target", "message"),
    [
        ("s", "m", r"s \(\[time\]\), which cannot be converted to m"),
        ("USD", "EUR", "cannot be converted"),
        ("dBm", "mW", "no scale and offset"),
        ("degC", "delta_degC", "no scale and offset"),
        ("metrs", "m", "not a known unit"),
        ("m^9^9^9^9", "m", "not a known unit"),
        ("m)", "m", "not a known unit"),
        ("m", None, "no unit"),
    ],
)
def test_impossible_conversions_are_refused(source, target, message):
    with pytest.raises(InputError, match=message):
        conversion_log({"x": ColumnSpec(unit=target, synthetic_unit=source)})


def test_money_is_a_dimension():
    assert conversion("USD/min", "USD/h").scale == pytest.approx(60)


@pytest.mark.parametrize(
    ("unit", "hint"),
    [
        ("KWH", "'kWh'"),
        ("PSI", "'psi'"),
        ("EUR/MWH", "'mWh' or 'MWh'"),
        ("usd", "'USD'"),
        ("QQQ", "ISO 4217"),
        ("NAN", "ISO 4217"),
    ],
)
def test_three_capitals_are_no_currency_and_are_refused_before_a_run(tmp_path, unit, hint):
    real, spec = people(200), {"columns": {"pay": {"unit": unit}}}
    for given in ({}, {"synthetic": people(200, 1), "no_dp": True}):
        with pytest.raises(InputError, match=hint):
            sg.release(real, tmp_path / "out", spec=spec, **given)
    with pytest.raises(InputError, match=hint):
        sg.evaluate(real, real, spec=spec)
    assert sg.Ledger().standings() == []


def test_no_currency_hides_a_unit_or_is_hidden_by_one():
    plain = pint.UnitRegistry()
    assert [code for code in CURRENCIES if plain.parse_unit_name(code)] == []
    table = unit_table({unit: ColumnSpec(unit=unit) for unit in ("CUP", "cup", "MPH", "kCHF")})
    assert [each["dimension"] for each in table.values()] == [
        "[currency_CUP]",
        "[length] ** 3",
        "[length] / [time]",
        "[currency_CHF]",
    ]


def test_units_in_a_rule():
    speed = combined_unit("/", "km", "h", "the rule")
    assert combined_unit("<", speed, "kph", "the rule") == speed
    assert combined_unit("+", None, "m", "the rule") == "m"
    with pytest.raises(InputError, match=r"multiply the side in cm by 0\.01"):
        combined_unit("<", "m", "cm", "the rule")
    with pytest.raises(InputError, match="cannot be converted"):
        combined_unit("+", "m", "s", "the rule")


def test_the_unit_of_a_formula():
    assert check_dim(np.mean, ["degC", "degC"]) == "°C"
    assert check_dim(lambda v: v[0] * np.cos(v[2]) / v[1], ["V", "A", "rad"], "ohm") == "V/A"
    with pytest.raises(InputError, match="cannot be converted to m"):
        check_dim(lambda v: v[0] / v[1], ["m", "s"], "m")
    with pytest.raises(InputError, match="dimensions"):
        check_dim(np.exp, ["m"])


def test_pint_is_not_loaded_without_units():
    code = (
        "import sys, polars; from synthgate.data.measurement_units import *;"
        "columns = {'x': ColumnSpec()}; unit_table(columns); conversion_log(columns);"
        "convert_units(polars.DataFrame({'x': [1]}), columns); sys.exit('pint' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
