"""A simulated population, so that intervals can be checked against the truth."""

import numpy as np
import polars as pl

REGIONS = {"north": 0.4, "south": 0.3, "east": 0.2, "west": 0.1}


def people(rows: int, rng: np.random.Generator) -> pl.DataFrame:
    """Related columns: a bounded number, a long tail, a count, levels, a flag and nulls."""
    age = np.round(18 + 70 * rng.beta(2, 3, rows)).astype(int)
    region = rng.choice(len(REGIONS), rows, p=list(REGIONS.values()))
    income = np.exp(9.6 + 0.012 * age + 0.1 * region + 0.5 * rng.normal(size=rows))
    score = 40 + 0.3 * age + 8 * rng.normal(size=rows)
    return pl.DataFrame(
        {
            "age": age,
            "region": np.array(list(REGIONS))[region],
            "income": income.round(2),
            "visits": rng.poisson(age / 40),
            "insured": rng.random(rows) < 0.15 + age / 150,
            "score": pl.Series(np.where(rng.random(rows) < 0.15, np.nan, score))
            .fill_nan(None)
            .round(1),
        }
    )
