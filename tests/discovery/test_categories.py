"""Relations in which a category decides another column, with noise and without."""

from datetime import datetime

import numpy as np
import polars as pl
import pytest

import synthgate as sg

ROWS = 20_000
EXACT = {"no_dp": True, "spec": {"generator": {"kind": "copula"}}}
both_ways = pytest.mark.parametrize("options", [{}, EXACT], ids=["private", "exact"])


def fitted(real, options, **spec):
    model = sg.fit(real, **(options | {"spec": options.get("spec", {}) | spec}))
    return model, model.sample(real.height, seed=0)


def rules(model):
    return [finding.rule for finding in model.findings]


def unreal_share(real, synthetic, columns):
    unseen = synthetic.join(real.select(columns).unique(), columns, "anti", nulls_equal=True)
    return unseen.height / synthetic.height


def total_variation(real, synthetic):
    shares = [each.value_counts(normalize=True) for each in (real, synthetic)]
    both = shares[0].join(shares[1], real.name, "full", nulls_equal=True)
    return (both["proportion"].fill_null(0) - both["proportion_right"].fill_null(0)).abs().sum() / 2


def towns(rows=ROWS):
    rng = np.random.default_rng(0)
    zips = rng.integers(0, 120, rows)
    state = rng.permutation(40)[zips // 3] % 8
    return pl.DataFrame(
        {
            "zip": [f"Z{code}" for code in rng.permutation(120)[zips]],
            "town": [f"town {code}" for code in zips // 3],
            "state": [f"S{code}" for code in state],
            "income": rng.normal(state, 2).round(2),
        }
    )


def wards(rows=ROWS):
    rng = np.random.default_rng(0)
    ward, centres = rng.integers(0, 12, rows), rng.uniform(0, 1, (12, 2)) + np.array([44, -93])
    points = centres[ward] + rng.uniform(-0.01, 0.01, (rows, 2))
    frame = pl.DataFrame(points.round(5), ["lat", "long"])
    return frame.with_columns(ward=pl.Series([f"ward {code}" for code in ward]))


def moments(rows=6_000):
    rng = np.random.default_rng(0)
    seconds = pl.Series(np.sort(rng.integers(0, 2 * 365 * 86_400, rows)))
    at = pl.col("at").dt
    days = dict(enumerate(["lun", "mar", "mer", "jeu", "ven", "sam", "dim"], 1))
    frame = pl.select(at=datetime(2021, 1, 1) + pl.duration(seconds=seconds))
    return frame.with_columns(
        month=at.strftime("%B"),
        day=at.day(),
        hour=at.hour(),
        weekday=at.weekday().replace_strict(days),
        is_weekend=at.weekday() > 5,
        amount=rng.normal(size=rows).round(2),
    )


def flags(rows=12_000, reference=False, words=(0, 1)):
    rng = np.random.default_rng(0)
    place = rng.choice(9, rows, p=[0.3, 0.2, 0.15, 0.1, 0.05, 0.05, 0.03, 0.02, 0.1])
    place = place if reference else place % 8
    frame = {f"is_{n}": np.array(words)[(place == n).astype(int)] for n in range(8)}
    other = np.array(words)[(rng.random(rows) < 0.1).astype(int)]
    return pl.DataFrame(frame | {"is_other": other, "size": rng.normal(place).round(1)})


def people(rows=ROWS):
    rng = np.random.default_rng(0)
    income = rng.lognormal(10.7, 0.5, rows).round(-3).astype(int) + rng.choice([0, 137], rows)
    frame = pl.DataFrame({"bmi": rng.normal(26, 5, rows).round(1), "income": income})
    classes = np.array(list("abcd"))[np.searchsorted([18.5, 25, 30], frame["bmi"], "right")]
    return frame.with_columns(weight=classes, rich=pl.col("income") > 50_000)


@both_ways
def test_nested_codes_give_only_real_triples_and_keep_the_ties_of_the_coarsest(options):
    real, named = towns(), pl.col("zip") != "(other)"
    model, synthetic = fitted(real, options)
    assert unreal_share(real, synthetic, ["town", "state"]) == 0
    assert unreal_share(real, synthetic.filter(named), ["zip", "town", "state"]) == 0
    assert {"zip decides town", "town decides state"} <= set(rules(model))
    assert total_variation(real["state"], synthetic["state"]) < 0.03
    if not options:
        code = pl.col("state").str.slice(1).cast(int)
        ties = [each.select(pl.corr(code, "income")).item() for each in (real, synthetic)]
        assert ties[1] == pytest.approx(ties[0], abs=0.05)
    texans = model.sample(200, seed=0, where="state = 'S3'").filter(named)
    assert unreal_share(real.filter(state="S3"), texans, ["zip", "town", "state"]) == 0


@both_ways
def test_points_stay_in_their_wards(options):
    real = wards()
    model, synthetic = fitted(real, options)
    outside = pl.lit(False)
    for name in ("lat", "long"):
        ends = real.group_by("ward").agg(low=pl.min(name), high=pl.max(name))
        low, high = (pl.col("ward").replace_strict(ends["ward"], ends[e]) for e in ("low", "high"))
        outside |= ~pl.col(name).is_between(low, high)
        spreads = [each.group_by("ward").agg(pl.std(name))[name] for each in (real, synthetic)]
        assert spreads[1].median() == pytest.approx(spreads[0].median(), rel=0.1)
    assert synthetic.select(outside.mean()).item() < 0.02
    north = model.sample(100, seed=0, where=f"lat > {real['lat'].max() - 0.01}")
    assert north["ward"].mode()[0] == real.sort("lat")["ward"][-1]


@both_ways
def test_results_of_different_tests_keep_their_sizes_decimals_and_nulls(options):
    rng = np.random.default_rng(0)
    test = rng.integers(0, 4, ROWS)
    means, decimals = np.array([1.1, 7.4, 95, 250_000]), np.array([2, 2, 0, 0])
    powers = 10.0 ** decimals[test]
    result = np.rint(means[test] * rng.normal(1, 0.05, ROWS) * powers) / powers
    result[(test == 2) & (rng.random(ROWS) < 0.3)] = np.nan
    real = pl.DataFrame({"test": np.array(list("abcd"))[test], "result": result}, nan_to_null=True)
    _, synthetic = fitted(real, options)
    for name, mean, places in zip("abcd", means, decimals, strict=True):
        own = synthetic.filter(test=name)["result"]
        assert ((own / mean - 1).abs() < 0.3).mean() > 0.985
        assert (own.round(places) == own).all()
        if not options:
            assert own.is_null().mean() == pytest.approx(0.3 * (name == "c"), abs=0.04)


@both_ways
@pytest.mark.parametrize("spec", [{}, {"time": {"column": "at"}}], ids=["rows", "events"])
def test_the_parts_of_a_timestamp_agree_with_it(options, spec):
    real = moments()
    model, synthetic = fitted(real, options, **spec)
    at = synthetic["at"].dt
    assert (synthetic["month"] == at.strftime("%B")).all()
    assert (synthetic["day"] == at.day()).all()
    assert (synthetic["hour"] == at.hour()).all()
    assert (synthetic["is_weekend"] == (at.weekday() > 5)).all()
    assert ((synthetic["weekday"] == "mer") == (at.weekday() == 3)).all()
    assert "hour = hour(at)" in rules(model)


@both_ways
@pytest.mark.parametrize(
    ("reference", "words"), [(False, (0, 1)), (True, (False, True)), (True, ("nein", "ja"))]
)
def test_one_hot_columns_are_never_broken(options, reference, words):
    real, names = flags(reference=reference, words=words), [f"is_{n}" for n in range(8)]
    model, synthetic = fitted(real, options)
    assert unreal_share(real, synthetic, names) == 0
    assert (synthetic["is_other"] == words[1]).mean() == pytest.approx(0.1, abs=0.03)
    if not reference:
        assert " + ".join(names) + " = 1" in rules(model)
        assert model.sample(50, seed=0, where="is_7 = 1")["is_7"].min() == 1


@both_ways
def test_bands_get_their_round_cut_points(options):
    real = people()
    model, synthetic = fitted(real, options)
    assert (synthetic["rich"] == (synthetic["income"] > 50_000)).all()
    bands = np.searchsorted([18.5, 25, 30], synthetic["bmi"].to_numpy(), "right")
    assert synthetic["weight"].to_list() == np.array(list("abcd"))[bands].tolist()
    assert any("if 25 <= bmi < 30 then weight = 'c'" in rule for rule in rules(model))
