"""The made-up tables behind the stored files. Between them they use every part of a model."""

from datetime import date, datetime

import numpy as np
import polars as pl

from tests.support import people

STATES = {f"T{town:02}": ("west", "east", "north")[town % 3] for town in range(72)}
REGIONS = {1: "North", 2: "South", 5: "Islands"}


def staff(rows):
    """`people`, with a time, nulls and a contact."""
    seconds = np.random.default_rng(0).integers(1_900_000_000, 1_910_000_000, rows)
    return people(rows).with_columns(
        joined=pl.from_epoch(pl.Series(seconds)),
        bonus=pl.when(pl.col("grade") == "senior").then(pl.col("pay") // 10),
        email=pl.format("user{}@example.org", pl.int_range(rows)),
    )


def stream(rows):
    return people(2_000, 1).head(rows).write_csv()


def invoices(rows):
    """An equation, a short gap, an order and a grid."""
    rng = np.random.default_rng(0)
    price, qty = rng.integers(100, 2_000, rows) / 100, rng.integers(1, 6, rows)
    whole, day = rng.integers(100, 1_000, rows), pl.Series(rng.integers(0, 1_500, rows))
    numbers = {"price": price, "qty": qty, "net": (price * qty).round(2), "whole": whole}
    return pl.DataFrame(numbers).with_columns(
        part=pl.Series((whole * rng.random(rows)).astype(int)),
        loan=pl.Series(25 * rng.integers(1, 400, rows)),
        issued=pl.lit(date(2020, 1, 1)) + pl.duration(days=day),
        paid=pl.lit(date(2020, 1, 1)) + pl.duration(days=day + rng.integers(0, 9, rows)),
    )


def calls(rows):
    """A lookup with many keys, a calendar part, bands, a one-hot set, ranges and empty cells."""
    rng = np.random.default_rng(0)
    town, ward, line = (rng.integers(0, count, rows) for count in (len(STATES), 4, 3))
    age, minutes = rng.integers(1, 60, rows), pl.Series(rng.integers(0, 500_000, rows))
    columns = {
        "town": np.array(list(STATES))[town],
        "state": np.array(list(STATES.values()))[town],
        **{f"line_{name}": (line == place).astype(int) for place, name in enumerate("abc")},
        "ward": np.array(list("pqrs"))[ward],
        "lat": (10 * ward + rng.random(rows)).round(3),
        "income": rng.integers(10_000, 90_000, rows),
        "age": age,
        "spend": np.where(age < 13, 0, rng.integers(0, 200, rows)),
    }
    at = pl.lit(datetime(2024, 1, 1)) + pl.duration(minutes=minutes)
    return pl.DataFrame(columns).with_columns(
        rich=pl.col("income") >= 50_000, at=at, hour=at.dt.hour()
    )


def survey(rows):
    """The young weigh more, a year adds 300 to the wage, and a tenth refuse to give their hours."""
    rng = np.random.default_rng(0)
    age = rng.integers(32, 48, rows)
    return pl.DataFrame(
        {
            "region": rng.choice(list(REGIONS), rows),
            "age": age,
            "wage": (20_000 + 300 * age + rng.normal(0, 2_000, rows)).round(-3),
            "hours": np.where(rng.random(rows) < 0.1, -9, rng.integers(30, 46, rows)),
            "weight": np.where(age < 40, 150, 100),
        }
    )


def write_survey(path, rows):
    """As a Stata or an SPSS file, by the extension, with labels."""
    import pyreadstat

    labels = {
        "column_labels": {"wage": "Yearly wage"},
        "variable_value_labels": {"region": REGIONS, "hours": {-9: "Refused"}},
    }
    if path.suffix == ".dta":
        pyreadstat.write_dta(survey(rows), path, **labels)
    else:
        pyreadstat.write_sav(survey(rows), path, **labels, missing_ranges={"hours": [-9]})
    return path
