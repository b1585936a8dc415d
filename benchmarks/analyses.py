"""Declared analyses under privacy noise: how often their intervals cover, and public tables.

`python -m benchmarks.analyses [coverage|tables] [--runs N] [--fresh] [PART OF A NAME ...]`
"""

import argparse
import logging
import re
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

import synthgate as sg
from benchmarks.harness import print_table, table
from synthgate.analyses.comparison import designs_of
from synthgate.analyses.exact import fit_exactly
from synthgate.analyses.extremes import decided_by_extremes
from synthgate.analyses.measurement import allowed_by
from synthgate.analyses.private import measure_privately
from synthgate.analyses.questions import variables_of
from synthgate.data.dataset import Dataset
from synthgate.data.source import Source
from synthgate.privacy.curator import Account, Curator
from synthgate.spec import load_spec
from synthgate.workflow.candidate import table_of

PILOT_ROWS, RUNS_PER_MODEL = 50_000, 10
RHO = {"formula": 0.036, "survival": 0.02}
"""What one analysis gets of a default release. Others get 0.014."""


def population(rng: np.random.Generator, rows: int) -> pl.DataFrame:
    """Outcomes of many kinds, on a few ordinary predictors."""
    x, z = rng.normal(size=(2, rows))
    g = rng.choice(4, rows, p=[0.5, 0.3, 0.17, 0.03])
    linear, weight = 0.4 * x - 0.2 * z + 0.3 * (g == 1), rng.lognormal(0.3 * z, 1.1)
    time, seen = rng.weibull(1.4, rows) * np.exp(-linear) * 5, rng.uniform(1, 12, rows)

    def happens(logit: np.ndarray) -> np.ndarray:
        return rng.random(rows) < 1 / (1 + np.exp(-logit))

    columns = {
        "x": x,
        "z": z,
        "twin": 0.95 * x + 0.31 * rng.normal(size=rows),
        "skewed": rng.lognormal(0, 0.8, rows),
        "g": np.array([*"abcd"])[g],
        "weight": weight,
        "normal": linear + rng.normal(size=rows),
        "t3": linear + rng.standard_t(3, rows),
        "lognormal": np.exp(linear + 0.8 * rng.normal(size=rows)),
        "pareto": rng.pareto(2.5, rows) * np.exp(linear / 2),
        "uneven": linear + rng.normal(size=rows) * np.array([2, 1, 0.3, 1])[g],
        "gamma": rng.gamma(0.5, np.exp(linear)),
        "common": happens(linear),
        "rare": happens(linear - 4.5),
        "heavy": happens(linear - 2 - 0.5 * np.log(weight)),
        "separated": happens(linear - 1) & (g != 3),
        "nearly": happens(linear - 1 - 3.5 * (g == 2)),
        "count": rng.poisson(np.exp(linear + 0.5)),
        "lumpy": rng.poisson(np.exp(linear) * rng.gamma(3, 1 / 3, rows)),
        "time": np.minimum(time, seen),
        "event": time < seen,
    }
    return pl.DataFrame(columns).with_columns(pl.col(pl.Float64).round(3))


def glm(formula: str, family: str = "gaussian", **more: object) -> dict:
    return {"formula": formula, "family": family, **more}


# The analysis, the rows, and whether it is weighted.
SETTINGS = {
    "linear": (glm("normal ~ x + z + g"), 8_000, False),
    "linear, t tails": (glm("t3 ~ x * z + g"), 10_000, False),
    "linear, collinear": (glm("normal ~ x + twin + z"), 10_000, False),
    "logistic, 1% outcome": (glm("rare ~ x + z", "binomial"), 20_000, False),
    "logistic, separation": (glm("separated ~ x + g", "binomial"), 20_000, False),
    "logistic, heavy weights": (glm("heavy ~ x + z", "binomial"), 20_000, True),
    "Poisson": (glm("count ~ x + z + g", "poisson"), 10_000, False),
    "mean, Pareto tail": ({"mean": "pareto"}, 10_000, False),
    "mean by group, uneven": ({"mean": "uneven", "by": "g"}, 10_000, False),
    "share by group, 1% outcome": ({"share": "rare", "by": "g"}, 20_000, False),
    "total, heavy weights": ({"total": "heavy"}, 20_000, True),
    "survival by group": (
        {"survival": "time", "event": "event", "at": [2, 5], "by": "g"},
        8_000,
        False,
    ),
    "linear, lognormal outcome": (glm("lognormal ~ x + z + g"), 15_000, False),
    "linear, skewed predictor": (glm("uneven ~ skewed * x + g"), 6_000, False),
    "linear, heavy weights": (glm("t3 ~ x + z + g"), 25_000, True),
    "logistic, near separation": (glm("nearly ~ x + z + g", "binomial"), 12_000, False),
    "logistic, 1% outcome, groups": (
        glm("rare ~ x + skewed + I(g = 'b')", "binomial"),
        30_000,
        False,
    ),
    "Poisson, overdispersed": (glm("lumpy ~ x + z + common", "poisson"), 7_000, False),
    "mean by group, gamma": ({"mean": "gamma", "by": "common"}, 5_000, False),
    "total by group, Pareto tail": ({"total": "pareto", "by": "g"}, 15_000, False),
    "mean, heavy weights": ({"mean": "lognormal"}, 20_000, True),
    "survival, weighted": ({"survival": "time", "event": "event", "at": [1, 3, 8]}, 10_000, True),
}
FRESH = {
    "fresh linear, Pareto outcome": (glm("pareto ~ x + z + common"), 30_000, False),
    "fresh linear, gamma outcome": (glm("gamma ~ x * common + skewed"), 12_000, False),
    "fresh logistic, 1% outcome": (glm("rare ~ twin + z + common", "binomial"), 25_000, False),
    "fresh logistic, near separation": (glm("nearly ~ skewed + g", "binomial"), 25_000, False),
    "fresh Poisson, skewed predictor": (glm("count ~ twin + skewed + g", "poisson"), 9_000, False),
    "fresh Poisson, heavy weights": (glm("lumpy ~ x + common", "poisson"), 15_000, True),
    "fresh share by group, weighted": ({"share": "heavy", "by": "g"}, 15_000, True),
    "fresh total by group, t tails": ({"total": "t3", "by": "common"}, 6_000, False),
    "fresh survival by group": (
        {"survival": "time", "event": "event", "at": [4, 9], "by": "common"},
        4_000,
        False,
    ),
}
"""No constant was tuned on these."""

TABLES = {
    "stevedata/gss_wages": glm("np.log(realrinc) ~ age + I(age**2) + gender + educcat + prestg10"),
    "wooldridge/census2000": glm("lweekinc ~ educ * exper + expersq + I(educ > 12)"),
    "openintro/yrbss": glm(
        "weight ~ height + age + gender + physically_active_7d + strength_training_7d"
    ),
    "wooldridge/k401ksubs": glm("e401k ~ np.log(inc) + age + marr + male + fsize", "binomial"),
    "survival/flchain": glm("death ~ age * sex + np.log(kappa) + np.log(creatinine)", "binomial"),
    "modeldata/deliveries": glm("time_to_delivery ~ hour + I(hour**2) + day + distance"),
    "AER/CollegeDistance": glm("education ~ score + gender + ethnicity + fcollege + distance"),
    "modeldata/mlc_churn": glm(
        "I(1 * (churn == 'yes')) ~ total_day_minutes + total_eve_minutes + international_plan"
        " + voice_mail_plan + number_customer_service_calls",
        "binomial",
    ),
    "ISLR/Wage": glm("logwage ~ age + education + jobclass + health"),
}


def trials(analysis: dict, rows: int, is_weighted: bool, runs: int):
    """For each table: whether it is refused, and of each estimate what a release would know."""
    rng, weights = np.random.default_rng(rows), "weight" if is_weighted else None
    spec = load_spec({"analyses": [{"name": "a", **analysis}]})
    (asked,) = spec.analyses
    for run in range(runs):
        real = population(rng, rows)
        if run % RUNS_PER_MODEL == 0:
            used = [
                n
                for n in real.columns
                if n in (*re.findall(r"\w+", str([*analysis.values()])), weights)
            ]
            with tempfile.TemporaryDirectory() as home:
                model = sg.fit(real.select(used), epsilon=2.2, home=home)
            schema, pilot = table_of(model, spec), model.draw(PILOT_ROWS, rng).frame
            variables = variables_of(asked, schema, weights)
            source = Source.of(pilot, schema.types)
            designs = designs_of(variables, schema, source, 10 * PILOT_ROWS / rows)
            design = designs[-1]
        source = Source.of(real.select(used), schema.types)
        truths = fit_exactly(design, source)
        (whole,) = fit_exactly(designs[0], source)
        is_refused = isinstance(whole, str) or any(
            decided_by_extremes(each, whole, source) for each in designs
        )
        curator = Curator(Dataset.of(source, schema), Account("training", 1.0))
        rho = RHO.get(asked.kind, 0.014) * (1.3 if is_weighted else 1)
        fits = measure_privately(design, curator, pilot, rows=rows, rho=rho, rng=rng).fits
        for truth, fit in zip(truths, fits, strict=True):
            if isinstance(fit, str):
                continue
            gaps = np.abs(fit.centre - fit.estimates) / allowed_by(asked, fit.estimates, fit.errors)
            settles = np.quantile(gaps.max(axis=1), 0.96) <= 1
            if isinstance(truth, str):
                yield True, [], settles, settles
                continue
            low, high = np.quantile(fit.estimates, [0.025, 0.975], axis=0)
            allowed = allowed_by(asked, truth.estimates, truth.errors)
            is_wrong = settles and (np.abs(fit.centre - truth.estimates) > allowed).any()
            covers = (low <= truth.estimates) & (truth.estimates <= high)
            yield bool(is_refused), covers, settles, is_wrong


def coverage(settings: dict, runs: int) -> None:
    def rows():
        for name, setting in settings.items():
            refused, covers, settles, wrong = zip(*trials(*setting, runs), strict=True)
            covered = np.concatenate(covers)
            share = f"{covered.mean():.1%} of {len(covered)}" if len(covered) else "no true value"
            yield [name, setting[1], sum(refused), share, sum(settles), sum(wrong), len(refused)]

    header = ["setting", "rows", "would be refused", "covered", "settled", "wrongly", "answers"]
    print_table(header, rows())


def tables(chosen: dict, runs: int) -> None:
    """Default releases, checked by statsmodels on the real rows."""
    import statsmodels.api as sm
    import statsmodels.formula.api as smf

    def fitted(rows: pl.DataFrame, analysis: dict):
        family = getattr(sm.families, analysis["family"].capitalize())()
        rows = rows.with_columns(pl.col(pl.Categorical, pl.Enum).cast(pl.String))
        # Undeclared, a model may make a 0 where the analysis takes a logarithm.
        logged = re.findall(r"log\((\w+)\)", analysis["formula"])
        rows = rows.filter(*(pl.col(name) > 0 for name in logged), True)
        return smf.glm(analysis["formula"], rows.to_pandas(), family=family).fit()

    def released(real: pl.DataFrame, spec: dict) -> tuple[bool, pl.DataFrame]:
        with tempfile.TemporaryDirectory() as home:
            found = sg.release(real, Path(home, "out"), spec=spec, home=Path(home, "home"))
            if found:
                return True, pl.read_parquet(Path(home, "out", "synthetic.parquet"))
            return False, sg.load_model(found.model_path).sample()

    def rows():
        for name, analysis in chosen.items():
            real = table(name)
            truth, spec = fitted(real, analysis), {"analyses": [{"name": "a", **analysis}]}
            allowed = np.maximum(3 * truth.bse, 0.1 * truth.params.abs())
            made = [released(real, spec) for _ in range(runs)]
            errors = [fitted(rows, analysis).params - truth.params for _, rows in made]
            plain = [fitted(released(real, {})[1], analysis).params - truth.params for _ in "ab"]
            signed = [each for each, (ok, _) in zip(errors, made, strict=True) if ok]
            # A term that only one of the two fits has is NaN, and counts as wrong.
            broken = sum(not each.abs().le(allowed).all() for each in signed)
            sizes = [
                float(np.sqrt(np.mean([((each / truth.bse) ** 2).mean() for each in found])))
                for found in (errors, plain)
            ]
            yield [name, real.height, len(allowed), f"{len(signed)} of {runs}", broken, *sizes]

    header = ["table", "rows", "terms", "signed", "signed but wrong", "error in SEs", "undeclared"]
    print_table(header, rows())


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("words", nargs="*")
    parser.add_argument("--runs", type=int)
    parser.add_argument("--fresh", action="store_true")
    given = parser.parse_intermixed_args()
    names = [word for word in given.words if word not in ("coverage", "tables")] or [""]
    logging.disable(logging.WARNING)

    def chosen(named: dict) -> dict:
        return {name: each for name, each in named.items() if any(n in name for n in names)}

    if "tables" not in given.words:
        coverage(chosen(FRESH if given.fresh else SETTINGS), given.runs or 100)
    if "coverage" not in given.words:
        tables(chosen(TABLES), given.runs or 10)


if __name__ == "__main__":
    main()
