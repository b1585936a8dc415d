"""What rules, rare conditions and placeholders cost when sampling from a model of Adult."""

import os
import tempfile

import polars as pl

import synthgate as sg
from benchmarks.harness import UnavailableError, print_table, seconds, table

ROWS = 100_000
RULES = {
    "checks": ["age >= 18", "if relationship = 'Husband' then sex = 'Male'"],
    "unique": ["order_id", ["fnlwgt", "age"]],
    "combinations": [{"columns": ["education", "education_num"]}],
}
RARE = "age > 75 and hours_per_week > 60 and sex = 'Female'"
RARE_BRANCHES = f"({RARE}) or (age < 20 and capital_gain > 20000)"


def main() -> None:
    try:
        adult = table("adult")
    except UnavailableError as reason:
        print(f"Skipped: {reason}.")
        return
    contacts = adult.with_columns(
        order_id=pl.int_range(pl.len()),
        name=pl.lit("a"),
        email=pl.lit("a@example.org"),
        phone=pl.lit("555-0100"),
    )
    lines = []
    for label, options in (("private", {}), ("no DP", {"no_dp": True})):
        plain = sg.fit(adult, seed=0, **options)
        ruled = sg.fit(contacts, spec={"rules": RULES}, unit="row", seed=0, **options)
        cases = {
            "no condition": (plain, ROWS, None),
            "five rules and four placeholders": (ruled, ROWS, None),
            "a rare condition": (plain, ROWS // 10, RARE),
            "either of two rare conditions": (plain, ROWS // 10, RARE_BRANCHES),
        }
        for case, (model, rows, where) in cases.items():
            taken = seconds(lambda m=model, n=rows, w=where: m.sample(n, 0, w))
            lines.append((label, case, f"{rows:,}", taken, rows / taken))
    print_table(("model", "sample", "rows", "seconds", "rows a second"), lines)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        os.environ["SYNTHGATE_HOME"] = home
        main()
