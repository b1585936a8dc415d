import numpy as np
import polars as pl
import pytest

from synthgate.errors import InputError
from synthgate.model.adjusting import adjust_model
from synthgate.reweighting.tables import map_quantiles, reweight
from synthgate.spec import load_spec
from tests.generators.fitted import curator_of, fit


def people(seed, women=0.5, mean=40, rows=5000):
    rng = np.random.default_rng(seed)
    sex = np.where(rng.random(rows) < women, "F", "M")
    return pl.DataFrame({"id": range(rows), "sex": sex, "age": rng.normal(mean, 10, rows).round()})


def test_one_margin_gives_the_post_stratification_weights():
    syn = pl.DataFrame({"sex": ["F"] * 20 + ["M"] * 80})
    for totals in ({"F": 500, "M": 500}, {"F": 0.5}):
        result = reweight(syn, totals={"sex": totals})
        assert result.weights == pytest.approx([0.5 / 0.2] * 20 + [0.5 / 0.8] * 80)
        assert result.n_eff_weights == pytest.approx(100**2 / (20 * 2.5**2 + 80 * 0.625**2))
        assert (result.W_norm, result.worst_gap) == pytest.approx((1, 0), abs=1e-9)
        assert (result.resample(1000)["sex"] == "F").sum() == 500


def test_raking_matches_every_margin_of_the_real_table_but_its_identifiers():
    real, syn = people(0), people(1, women=0.3, mean=44).with_columns(pl.col("id") + 10**6)
    result = reweight(syn, real)
    assert result.worst_gap < 1e-4
    women = np.average(syn["sex"] == "F", weights=result.weights)
    assert women == pytest.approx((real["sex"] == "F").mean(), abs=1e-4)
    assert result.resample()["age"].mean() == pytest.approx(real["age"].mean(), abs=0.3)


def test_a_pair_restores_a_tie_that_single_margins_cannot():
    real = pl.DataFrame({"a": list("xxxxyyyy") * 50, "b": list("uuuvuvvv") * 50})
    syn = pl.DataFrame({"a": list("xxyy") * 50, "b": list("uvuv") * 50})
    assert reweight(syn, real).weights == pytest.approx(1)
    assert reweight(syn, real, columns=[("a", "b")]).weights[:4] == pytest.approx(
        [1.5, 0.5, 0.5, 1.5]
    )


def test_the_cap_holds_and_the_gap_it_leaves_is_reported():
    syn = pl.DataFrame({"sex": ["F"] * 2 + ["M"] * 98})
    result = reweight(syn, totals={"sex": {"F": 0.5}}, max_weight=5)
    assert (result.weights.max(), result.W_norm) == pytest.approx((5, 1))
    assert result.worst_gap == pytest.approx(0.5 - 2 * 5 / 100)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "nothing to reweight toward"),
        ({"totals": {"sex": {"X": 0.5}}}, "No synthetic row has"),
        ({"totals": {"sex": {"F": -1}}}, "at least 0"),
        ({"totals": {"sex": {"F": 0, "M": 0}}}, "all zero"),
        ({"real": people(0), "columns": ["agee"]}, "Did you mean 'age'"),
        ({"real": people(0), "max_weight": 0.5}, "above 1"),
    ],
)
def test_targets_that_cannot_be_met_are_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        reweight(people(1), **arguments)


def test_quantile_mapping_keeps_ranks_and_nulls_and_copies_no_extreme():
    rng = np.random.default_rng(0)
    real = pl.DataFrame({"pay": np.append(rng.exponential(100, 5000), 7_654_321)})
    syn = pl.DataFrame({"pay": [*rng.normal(size=5000), None]})
    moved = map_quantiles(syn, real, "pay")["pay"]
    for q in (0.1, 0.5, 0.9):
        assert moved.quantile(q) == pytest.approx(real["pay"].quantile(q), rel=0.02)
    assert moved[syn["pay"].arg_sort()].drop_nulls().is_sorted()
    assert moved[-1] is None
    assert moved.max() <= real["pay"].top_k(10).min()


def test_a_release_is_pulled_to_its_targets_with_its_rules_intact():
    rules = {"checks": ["age >= 20"], "unique": ["id"]}
    model, rng = fit(people(1, women=0.25, mean=50), rules=rules), np.random.default_rng(0)
    spec = load_spec({"reweight": {"columns": ["sex"], "quantiles": ["age"]}})
    better, weights = adjust_model(model, spec, curator_of(people(0)), rng)
    rows = better.draw(8000, rng).frame
    assert (rows["sex"] == "F").mean() == pytest.approx(0.5, abs=0.03)
    assert rows["age"].median() == pytest.approx(40, abs=1)
    assert (rows["age"].min(), rows["id"].n_unique()) == (20, 8000)
    assert weights.n_eff_weights / weights.N == pytest.approx(
        1 / (0.25 / 0.25 + 0.25 / 0.75), abs=0.04
    )
    assert adjust_model(model, load_spec(None), None, rng) == (model, None)


def test_a_private_release_reweights_by_its_measurements_without_spending():
    real, rng = people(0), np.random.default_rng(0)
    curator = curator_of(real, rho=50.0)
    # The rule thins out women, whom the measurements then bring back.
    model = fit(real, "marginal", curator=curator, rules={"checks": ["sex = 'M' or age > 40"]})
    events = list(curator.account.events)
    spec = load_spec({"reweight": {"columns": ["sex"], "quantiles": ["age"]}})
    better, _ = adjust_model(model, spec, curator, rng)
    assert (better.draw(8000, rng).frame["sex"] == "F").mean() == pytest.approx(0.5, abs=0.04)
    assert curator.account.events == events


@pytest.mark.parametrize("name", ["*", "^a$"])
@pytest.mark.parametrize("column", ["sex", "age"])
def test_a_name_like_a_pattern_changes_no_weight_and_no_value(name, column):
    def results(sex="sex", age="age"):
        tables = people(0, rows=300), people(1, women=0.3, mean=44, rows=300)
        real, syn = (table.rename({"sex": sex, "age": age}) for table in tables)
        weighted = reweight(syn, real, columns=[age, (sex, age)], totals={sex: {"F": 0.5}})
        return weighted.resample(), reweight(syn, real).resample(), map_quantiles(syn, real, age)

    for odd, plain in zip(results(**{column: name}), results(), strict=True):
        assert odd.equals(plain.rename({column: name}))
