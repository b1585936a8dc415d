"""Relations in which a category decides another column, with noise and without."""

import math
from dataclasses import replace
from datetime import datetime

import numpy as np
import polars as pl
import pytest

import synthgate as sg
from synthgate.data.dataset import Dataset
from synthgate.data.schema import Table
from synthgate.data.source import Source
from synthgate.data.types import type_of
from synthgate.discovery.cells.discover import discover_cells
from synthgate.discovery.structure.categories.calendar import find_calendar_numbers
from synthgate.discovery.structure.categories.grouping import group_keys
from synthgate.discovery.structure.categories.lookup_search import find_lookups
from synthgate.discovery.structure.categories.one_hot import find_one_hot_sets
from synthgate.discovery.structure.categories.placement import find_placements
from synthgate.discovery.structure.search import StructureSearch
from synthgate.expressions.evaluation import is_false
from synthgate.expressions.typecheck import parse_condition
from synthgate.generators.structured import whole_rows
from synthgate.privacy.curator import Account, Curator
from synthgate.spec import load_spec
from tests.privacy.replay import Recording

ROWS = 20_000
MEANS, DECIMALS = np.array([1.1, 7.4, 95, 250_000]), np.array([2, 2, 0, 0])
EXACT = {"no_dp": True, "spec": {"generator": {"kind": "copula"}}}
both_ways = pytest.mark.parametrize("options", [{}, EXACT], ids=["private", "exact"])
RHO = 0.108
"""What a fit has at ε = 3."""
with_and_without_noise = pytest.mark.parametrize("rho", [RHO, math.inf])


def searched(frame, rho, rows=None, **spec):
    """A search after only those for relations with a category."""
    spec, rng = load_spec(spec), np.random.default_rng(0)
    types = {name: type_of(dtype) for name, dtype in frame.schema.items()}
    types |= {
        name: replace(each, decimals=5) for name, each in types.items() if each.kind == "float"
    }
    curator = Curator(Dataset.of(Source.of(frame, types)), Account("training", rho, delta=5e-7))
    curator = curator.mapped(Table.declared(types, spec))
    cells = discover_cells(curator, rows or frame.height, rng, spec.structure)
    search = StructureSearch(cells, curator, spec.structure, (), rng)
    for find in (
        find_calendar_numbers,
        find_lookups,
        find_one_hot_sets,
        find_placements,
        group_keys,
    ):
        find(search)
    return search


def fitted(real, options, **spec):
    model = sg.fit(real, **(options | {"spec": options.get("spec", {}) | spec}))
    synthetic, types = model.sample(real.height, seed=0), model.types
    for each in model.findings:
        if each.is_check and each.share == 1 and len(each.columns) > 1:
            assert not is_false(parse_condition(each.rule, types), synthetic, types).any()
    return model, synthetic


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


def results(rows=ROWS):
    rng = np.random.default_rng(0)
    test = rng.integers(0, 4, rows)
    powers = 10.0 ** DECIMALS[test]
    result = np.rint(MEANS[test] * rng.normal(1, 0.05, rows) * powers) / powers
    result[(test == 2) & (rng.random(rows) < 0.3)] = np.nan
    return pl.DataFrame({"test": np.array(list("abcd"))[test], "result": result}, nan_to_null=True)


@both_ways
def test_results_of_different_tests_keep_their_sizes_decimals_and_nulls(options):
    _, synthetic = fitted(results(), options)
    for name, mean, places in zip("abcd", MEANS, DECIMALS, strict=True):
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
    assert model.sample(50, seed=0, where="weight = 'd' and rich")["bmi"].min() >= 30
    assert any("if 25 <= bmi < 30 then weight = 'c'" in rule for rule in rules(model))


def menu(rows=ROWS):
    rng = np.random.default_rng(0)
    dish, size = rng.integers(0, 12, rows), rng.integers(0, 3, rows)
    prices = rng.integers(20, 80, (12, 3)) / 4
    names = {"dish": [f"dish {code}" for code in dish], "size": np.array(list("SML"))[size]}
    return pl.DataFrame(names | {"price": prices[dish, size]})


@both_ways
def test_two_codes_decide_a_price(options):
    real = menu()
    model, synthetic = fitted(real, options)
    assert "dish and size decide price" in rules(model)
    assert unreal_share(real, synthetic, real.columns) == 0


@both_ways
def test_exceptions_nulls_and_rare_keys_keep_their_shares(options):
    rng = np.random.default_rng(0)
    code = np.where(rng.random(ROWS) < 0.2, rng.integers(20, 3000, ROWS), rng.integers(0, 20, ROWS))
    group = np.where(rng.random(ROWS) < 0.02, 5, code % 5)
    real = pl.DataFrame({"code": [f"c{n}" for n in code], "group": [f"g{n}" for n in group]})
    real = real.with_columns(group=pl.when(pl.Series(rng.random(ROWS) > 0.1)).then("group"))
    model, synthetic = fitted(real, options, columns={"code": {"placeholder": False}})
    (finding,) = (each for each in model.findings if each.rule == "code decides group")
    assert finding.share < 1
    assert total_variation(real["group"], synthetic["group"]) < 0.04
    assert (synthetic["group"] == "g5").mean() == pytest.approx(0.02, abs=0.012)
    assert (synthetic.filter(code="c7")["group"] == "g2").mean() > 0.93


def test_a_value_is_null_with_its_key_though_that_is_far_rarer_than_any_code():
    rng = np.random.default_rng(0)
    code = rng.integers(6, size=ROWS)
    real = pl.DataFrame({"code": [f"c{n}" for n in code], "group": [f"g{n % 2}" for n in code]})
    real = real.select(pl.when(pl.Series(rng.random(ROWS) > 0.015)).then(pl.all()))
    _, synthetic = fitted(real, {})
    assert synthetic["code"].null_count() > 0.01 * ROWS
    assert synthetic["code"].is_null().equals(synthetic["group"].is_null())


def test_a_saved_model_draws_the_same_rows(tmp_path):
    real = pl.concat(
        [towns().drop("income"), wards(), flags(ROWS), moments(ROWS)], how="horizontal"
    )
    model = sg.fit(real.select("zip", "town", "lat", "ward", "^is_[0-7]$", "at", "hour"))
    kinds = {each.kind for each in model.generator.relations}
    assert kinds >= {"lookup", "grouping", "placement", "one-hot", "calendar"}
    model.save(tmp_path / "model.sgm")
    assert (
        sg.load_model(tmp_path / "model.sgm").sample(500, seed=1).equals(model.sample(500, seed=1))
    )


def test_a_table_whose_entries_are_no_cells_is_refused():
    lookup = searched(towns(), math.inf).relations[0]
    with pytest.raises(ValueError, match="must be cells"):
        replace(lookup, entries=lookup.entries + lookup.values.size)


def test_without_noise_a_table_holds_nothing_that_few_units_share():
    real = pl.DataFrame({"key": list("abc" * 300) + ["rare"] * 9, "value": list("xyy" * 303)})
    declared = {"key": {"levels": ["a", "b", "c", "rare"]}}
    (lookup,) = searched(real, math.inf, columns=declared).relations
    assert lookup.keys[0].levels == ("a", "b", "c")
    assert lookup.weights[: lookup.starts[-2]].min() >= 10


@with_and_without_noise
def test_a_column_that_is_turned_off_or_bounded_is_left_as_declared(rho):
    off, bounds = {"off": ["weekday"]}, {"hour": {"bounds": [6, 20]}}
    search = searched(moments(), rho, structure=off, columns=bounds)
    assert all("weekday" not in (*each.inputs, *each.outputs) for each in search.relations)
    rows = whole_rows(search.independent, search.relations, search.types, search.rng)
    assert rows["hour"].is_between(6, 20).all()


def unrelated(rows, seed):
    rng = np.random.default_rng(seed)
    columns = {f"flag {n}": rng.random(rows) < p for n, p in enumerate((0.3, 0.2, 0.1, 0.02, 0.2))}
    columns |= {
        "many": [f"level {n}" for n in rng.zipf(1.3, rows) % 200],
        "few": rng.choice(list("abc"), rows, p=[0.9, 0.07, 0.03]),
        "even": rng.choice(list("abcdefgh"), rows),
        "count": rng.poisson(2, rows),
        "spend": rng.lognormal(3, 2, rows).round(2) * (rng.random(rows) < 0.3),
        "gappy": np.where(rng.random(rows) < 0.6, np.nan, rng.normal(size=rows).round(1)),
        "hour": rng.integers(0, 24, rows),
        "at": rng.integers(1.6e12, 1.7e12, rows).astype("datetime64[ms]"),
    }
    return pl.DataFrame(columns, nan_to_null=True)


@with_and_without_noise
@pytest.mark.parametrize("rows", [1_500, 12_000])
def test_independent_columns_have_no_relation(rho, rows):
    assert not searched(unrelated(rows, 0), rho).relations


@pytest.mark.parametrize(
    ("real", "purposes"),
    [
        (lambda: people(6_000), {"choice of a lookup", "lookup of rich", "bands of income"}),
        (lambda: menu(6_000), {"lookup of price"}),
        (lambda: moments(3_000), {"choice of a calendar part", "calendar part hour"}),
        (lambda: flags(3_000), {"choice of a one-hot set", "one-hot set"}),
        (lambda: results(6_000), {"range of result by test", "decimals of result by test"}),
    ],
)
def test_one_more_row_moves_no_question_past_its_sensitivity(real, purposes):
    real = real()

    def remainders(frame, recording):
        with pytest.MonkeyPatch.context() as patch:
            for name in ("measure", "select", "frequent"):
                patch.setattr(Curator, name, recording.listening_to(name))
            search = searched(frame, 1.0, real.height)
        left = [r.forward(frame, search.types) for r in search.relations if r.remainder()]
        return [each.head(real.height).to_list() for each in left]

    def extreme(dtype, sign):
        if dtype.is_numeric():
            return sign * (1.7e308 if dtype.is_float() else 2**63 - 1)
        return {pl.String: "unseen", pl.Boolean: True}.get(
            dtype, datetime(5000 + 4999 * sign, 1, 1)
        )

    first = Recording()
    expected = remainders(real, first)
    assert purposes <= {event.purpose for event, *_ in first.calls}
    real_row = real.row(0, named=True)
    added = [
        {name: extreme(dtype, sign) for name, dtype in real.schema.items()} for sign in (1, -1)
    ]
    mixed = real_row | dict(list(real.row(1_111, named=True).items())[1::2])
    for row in (*added, dict.fromkeys(real_row), mixed):
        longer = pl.concat(
            [real, pl.DataFrame([row], strict=False).cast(real.schema, strict=False)]
        )
        assert remainders(longer, Recording(first)) == expected
