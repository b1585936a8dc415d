"""Labels and figures as a person would write them."""

from datetime import date, datetime, time, timedelta

import numpy as np
import polars as pl
import pytest

from synthgate.data.binning import binning_of
from synthgate.data.types import type_of
from synthgate.gate.contracts.builders import Clause
from synthgate.gate.digits import beside, in_full, number, span
from synthgate.gate.panels import compared_panels, synthetic_panels
from synthgate.uncertainty.coverage import expanded_estimate
from synthgate.uncertainty.estimate import Component, ErrorBudget


def labels(values):
    cells = synthetic_panels(pl.DataFrame({"x": values})).distributions["x"]
    return [cell.label for cell in cells]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1984, 1985, 1990], ["1984", "1985", "1990"]),
        ([1984.0, 1985.0, None], ["(null)", "1984", "1985"]),
        (pl.Series([0, 2.4, 2.5], dtype=pl.Float32), ["0", "2.4", "2.5"]),
        (pl.Series([2.4, 3.1], dtype=pl.Float32).cast(pl.Float64), ["2.4", "3.1"]),
        ([0.1 + 0.2, 12345.67], ["0.3", "12345.67"]),
        ([-1_500_000, 12_345_678_901], ["-1,500,000", "12,345,678,901"]),
        ([1e-9, 0.00002, 1.5e20, 1e300], ["1e-9", "0.00002", "1.5e20", "1e300"]),
        ([date(2030, 1, 1), date(2030, 2, 1)], ["2030-01-01", "2030-02-01"]),
        ([datetime(2030, 1, 1), datetime(2030, 1, 2)], ["2030-01-01", "2030-01-02"]),
        ([datetime(2030, 1, 1), datetime(2030, 1, 1, 9)], ["2030-01-01 00:00", "2030-01-01 09:00"]),
        ([time(9), time(17, 30)], ["09:00", "17:30"]),
        ([timedelta(hours=1), timedelta(days=2)], ["1h", "2d"]),
    ],
)
def test_a_bin_of_one_value_is_named_by_it(values, expected):
    assert labels(values) == expected


@pytest.mark.parametrize("dtype", [pl.Int16, pl.Float32])
def test_ranges_of_whole_numbers_do_not_overlap(dtype):
    found = labels(pl.Series(range(1981, 2031), dtype=dtype))
    assert found[:3] + found[-1:] == ["≤ 1985", "1986 to 1990", "1991 to 1995", "> 2025"]


@pytest.mark.parametrize(("centre", "scale"), [(0, 1), (0, 1e-12), (1e6, 1e-3), (1e25, 1e20)])
def test_cuts_are_short_but_never_read_alike(centre, scale):
    values = pl.Series(np.random.default_rng(0).normal(centre, scale, 500))
    binning = binning_of(values, 10)
    found = binning.labels(type_of(values.dtype))[1:-1]
    read = [float(label.split()[-1].replace(",", "")) for label in found]
    assert read == pytest.approx(binning.cuts, abs=0.2 * scale)
    assert (np.diff(read) > 0).all()
    assert max(len(label.split()[-1]) for label in found) <= 14


def test_a_few_real_rows_change_no_label_of_a_release():
    synthetic = pl.DataFrame({"x": [1.0, 2.0, 3.0] * 20})

    def shown(odd, least):
        real = pl.concat([synthetic, pl.DataFrame({"x": [1.5] * odd})])
        cells = compared_panels(real, synthetic, None, least_units=least).distributions["x"]
        return [cell.label for cell in cells]

    assert shown(9, 10) == ["1", "2", "3"]
    assert shown(10, 10) == ["1", "1 to 2", "3"]
    assert shown(1, 0) == ["1", "1.5", "2", "3"]


def test_a_value_is_read_on_its_own_side_of_the_limit():
    rng = np.random.default_rng(0)
    for limit in (0.1, 0.1234567, 1, 1_000, 1e-9, 65_595.5):
        for value in limit * (1 + rng.normal(size=200) * 10.0 ** rng.integers(-16, 0, 200)):
            read, bound = (
                float(t.replace(",", "")) for t in (beside(value, limit), in_full(limit))
            )
            assert np.sign(read - bound) == np.sign(value - limit)
    assert span((0.051234, 0.100041), 0.1) == "0.0512 to 0.10004"
    assert (span((0.2, 0.2)), number(999.7), beside(0.1, 0.1)) == ("0.2", "1,000", "0.1")


def test_a_finding_shows_why_it_is_not_met():
    budget = ErrorBudget(sampling=Component("analytic", 1e-9))
    estimate = expanded_estimate(0.10002, budget, method="analytic")
    found = Clause("id", "tv", "fidelity", "", "", 0.1).measured(estimate, "")
    assert (found.result, found.finding) == ("fail", "0.10002; it must be at most 0.1.")
