"""A small survey with an outcome of each kind."""

import numpy as np
import polars as pl


def survey(rows, seed=0):
    rng = np.random.default_rng(seed)
    age, is_male = rng.integers(20, 70, rows), rng.random(rows) < 0.5
    region = rng.choice(3, rows, p=[0.5, 0.3, 0.2])
    linear = (age - 45) / 30 + 0.4 * is_male - 0.6 * is_male * (region == 1)
    years, seen = rng.weibull(1.3, rows) * 6 * np.exp(-linear), rng.uniform(1, 15, rows)
    return pl.DataFrame(
        {
            "age": age,
            "sex": np.where(is_male, "m", "f"),
            "region": np.array(["east", "north", "west"])[region],
            "pay": (30 + 5 * linear + rng.normal(0, 4, rows)).round(2),
            "ill": np.where(rng.random(rows) < 1 / (1 + np.exp(1 - linear)), "yes", "no"),
            "visits": rng.poisson(np.exp(linear)),
            "years": np.minimum(years, seen).round(2),
            "died": years < seen,
            "weight": rng.lognormal(3, 0.6, rows).round(1),
        }
    )


def declaring(weights=None, **analysis):
    return {"analyses": [{"name": "a", **analysis}], "evaluation": {"weights": weights}}
