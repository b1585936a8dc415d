from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy import stats

import synthgate as sg
from benchmarks.population import people
from synthgate.inference.population import estimate_together

approx = pytest.approx
COPULA = {"generator": {"kind": "copula"}}


@pytest.fixture(scope="module")
def real():
    return people(1_000, np.random.default_rng(0))


@pytest.fixture(scope="module")
def model(real, tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    return sg.fit(real, no_dp=True, spec=COPULA, seed=0, home=home)


def test_more_synthetic_rows_do_not_shrink_the_interval_below_the_real_rows_own(real, model):
    e = sg.estimate_population(model, mean="age", rows=20_000, replicates=40)
    assert e.err_budget.model.value == approx(stats.sem(real["age"]), rel=0.3)
    assert e.err_budget.sampling.value < e.u / 2
    assert e.interval[0] < real["age"].mean() < e.interval[1]


def test_a_model_file_and_a_function_give_the_same_answer(model, tmp_path):
    model.save(tmp_path / "model")
    named = sg.estimate_population(tmp_path / "model", mean="score", where="insured", replicates=5)
    own = sg.estimate_population(model, lambda t: t.filter("insured")["score"].mean(), replicates=5)
    assert own.interval == approx(named.interval)


def test_a_slope_with_controls_agrees_with_least_squares(model):
    def least_squares(table):
        table = table.drop_nulls("score")
        design = table.select("age", "visits", "region").to_dummies("region").to_numpy()
        return np.linalg.lstsq(design.astype(float), table["score"].to_numpy())[0][0]

    asked = {"slope": ("score", "age"), "controls": ["visits", "region"], "replicates": 5}
    expected = sg.estimate_population(model, least_squares, replicates=5)
    assert sg.estimate_population(model, **asked).interval == approx(expected.interval)


def test_a_group_that_no_row_was_in_is_not_ruled_out(model):
    assert sg.estimate_population(model, share="age > 200", replicates=5).interval == approx(
        (0, 3 / 1_000), rel=0.01
    )
    assert sg.estimate_population(model, mean="age", where="age > 200").problem


def test_a_pooled_level_may_hold_all_the_pooled_rows():
    jobs = ["clerk"] * 900 + [f"rare {number}" for number in range(20)] * 5
    model = sg.fit(pl.DataFrame({"job": jobs}), no_dp=True, spec=COPULA, seed=0)
    hidden = sg.estimate_population(model, share="job == 'rare 3'", replicates=5)
    published = sg.estimate_population(model, share="job == 'clerk'", replicates=5)
    assert hidden.interval[0] == 0 < 0.1 < hidden.interval[1]
    assert published.U < 0.06


def test_means_and_shares_are_covered_where_the_naive_interval_is_not():
    ours, naive = [], []
    for seed in range(30):
        rng = np.random.default_rng(seed)
        real = pl.DataFrame({"x": rng.gamma(4, size=400), "flag": rng.random(400) < 0.3})
        model = sg.fit(real, no_dp=True, spec=COPULA, seed=seed)
        synthetic = model.sample(20_000, seed).cast(pl.Float64)
        for column, truth in (("x", 4), ("flag", 0.3)):
            e = sg.estimate_population(model, mean=column, replicates=15, seed=seed)
            ours.append(abs(e.value - truth) <= e.U)
            naive.append(abs(synthetic[column].mean() - truth) <= 2 * stats.sem(synthetic[column]))
    assert np.mean(ours) >= 0.9 > 0.5 > np.mean(naive)


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({}, "exactly one"),
        ({"mean": "age", "share": "insured"}, "exactly one"),
        ({"mean": "agee"}, "age"),
        ({"mean": "region"}, "is text"),
        ({"share": "age"}, "needs a condition"),
        ({"mean": "age", "where": "age"}, "true or false|condition"),
        ({"slope": "age"}, "outcome, predictor"),
        ({"statistic": "age"}, "mean='age'"),
    ],
)
def test_bad_questions_are_refused(model, asked, message):
    with pytest.raises(sg.InputError, match=message):
        sg.estimate_population(model, **asked)


def test_only_an_answer_that_rests_on_a_relation_allows_for_its_weakening(model):
    questions = {"slope": {"slope": ("income", "age")}, "mean": {"mean": "income"}}
    slope, mean = estimate_together(model, questions, replicates=5).values()
    low, high = slope.interval
    assert (high - slope.value) - (slope.value - low) == approx(0.15 * slope.value, rel=0.15)
    assert mean.err_budget.eval.reason


def test_names_like_patterns_can_be_asked_about(real):
    def answers(age, region):
        table = real.select("age", "region", "visits").rename({"age": age, "region": region})
        questions = {
            "mean": {"mean": age, "where": f'"{region}" is not null'},
            "share": {"share": f'"{age}" > 40'},
            "slope": {"slope": ("visits", age), "controls": [region]},
            "own": {"statistic": lambda rows: rows[age].to_numpy().mean()},
        }
        fitted = sg.fit(table, no_dp=True, spec=COPULA, seed=0)
        return estimate_together(fitted, questions, rows=200, replicates=5)

    odd, plain = answers("*", "^a$"), answers("age", "region")
    assert [e.interval for e in odd.values()] == [e.interval for e in plain.values()]
    assert (odd["mean"].details["mean"], odd["slope"].details["controls"]) == ("*", ["^a$"])


def test_means_shares_and_slopes_use_the_survey_weights(model):
    weighted = replace(model, weights="visits")  # Some rows have none, and so do not count.

    def mean(table):
        table = table.drop_nulls("score")
        return np.average(table["score"], weights=table["visits"])

    def slope(table):
        table = table.drop_nulls("score")
        root = np.sqrt(table["visits"].to_numpy())
        design = table.select("age", "region").to_dummies("region").to_numpy() * root[:, None]
        return np.linalg.lstsq(design, table["score"].to_numpy() * root)[0][0]

    asked = {
        "mean": {"mean": "score"},
        "share": {"share": "age > 50"},
        "slope": {"slope": ("score", "age"), "controls": ["region"]},
    }
    own = {
        "mean": mean,
        "share": lambda table: np.average(table["age"] > 50, weights=table["visits"]),
        "slope": slope,
    }
    found = estimate_together(weighted, asked, replicates=5)
    plain = estimate_together(model, asked, replicates=5)
    expected = estimate_together(model, {k: {"statistic": f} for k, f in own.items()}, replicates=5)
    for name in asked:
        assert found[name].value == approx(expected[name].value)
        assert found[name].value != approx(plain[name].value)
        assert found[name].n_eff < 0.9 * plain[name].n_eff
