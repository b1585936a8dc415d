import numpy as np
import polars as pl
import pytest
from polars import selectors

from synthgate.data.dataset import UNIT
from synthgate.data.source import Source
from synthgate.data.target import Target
from synthgate.disclosure.assess import assess_disclosure
from synthgate.disclosure.tolerances import TOLERANCES


def people(rows, seed):
    rng = np.random.default_rng(seed)
    age, job = rng.integers(18, 90, rows), rng.zipf(1.6, rows) % 12
    return pl.DataFrame(
        {
            "age": age,
            "job": job.astype(str),
            "region": rng.integers(0, 8, rows).astype(str),
            "income": np.exp(9 + age / 80 + job / 10 + rng.normal(0, 0.5, rows)).round(),
            "height": rng.normal(170, 9, rows).round(1),
            "savings": np.where(rng.random(rows) < 0.7, 0, rng.lognormal(8, 1, rows).round()),
            "owner": pl.Series(rng.random(rows) < age / 100).scatter(range(0, rows, 9), None),
            "joined": pl.Series(rng.integers(15_000, 20_000, rows)).cast(pl.Date),
        }
    )


def perturbed(frame, share=0.01):
    rng = np.random.default_rng(0)
    numbers = frame.select(selectors.numeric())
    return frame.with_columns(v + rng.normal(0, share * v.std(), len(v)) for v in numbers)


def failed(risks):
    return {test for test, risk in risks.items() if risk.interval[0] > TOLERANCES[test]}


def passes(risks):
    return all(risk.interval[1] <= TOLERANCES[test] for test, risk in risks.items())


TRAIN, HOLDOUT, FRESH = people(4_000, 1), people(1_000, 2), people(4_000, 3)
REAL = pl.concat([TRAIN, HOLDOUT])
COPIES = {"exact_copies", "near_copies"}


def test_fresh_rows_pass_every_test():
    risks = assess_disclosure(TRAIN, HOLDOUT, FRESH)
    assert list(risks) == list(TOLERANCES)
    assert passes(risks)


def test_a_copy_fails_every_test_with_top_risk():
    risks = assess_disclosure(TRAIN, HOLDOUT, TRAIN.reverse())
    assert failed(risks) == set(TOLERANCES)
    assert risks["exact_copies"].interval == (1, 1)
    assert min(risk.interval[0] for risk in risks.values()) > 0.75


def test_a_perturbed_copy_fails_though_no_row_is_equal():
    risks = assess_disclosure(TRAIN, HOLDOUT, perturbed(TRAIN))
    assert failed(risks) >= {"near_copies", "membership_inference", "attribute_inference"}
    assert risks["exact_copies"].interval == (0, 0)


@pytest.mark.parametrize(
    ("disguise", "test"), [(lambda f: f, "exact_copies"), (perturbed, "near_copies")]
)
def test_a_leak_of_5_percent_fails_and_its_size_is_found(disguise, test):
    risks = assess_disclosure(TRAIN, HOLDOUT, disguise(pl.concat([FRESH[200:], TRAIN[:200]])))
    assert test in failed(risks)
    assert risks[test].raw == pytest.approx(0.05, abs=0.01)


@pytest.mark.parametrize(
    "synthetic",
    [TRAIN[:100], pl.concat([people(100_000, 4), TRAIN[:400]])],
    ids=["short", "long"],
)
def test_the_synthetic_table_s_length_does_not_dilute_a_leak(synthetic):
    assert failed(assess_disclosure(TRAIN, HOLDOUT, synthetic)) >= COPIES


def test_a_synthetic_table_in_partitions_has_the_risks_of_the_whole():
    leaky = pl.concat([FRESH[400:], TRAIN[:400]])
    source = Source({}, tuple(part.clone for part in (leaky[:0], leaky[:3_800], leaky[3_800:])))
    assert assess_disclosure(TRAIN, HOLDOUT, source) == assess_disclosure(TRAIN, HOLDOUT, leaky)


@pytest.mark.parametrize(
    ("disguise", "test"), [(lambda f: f, "exact_copies"), (perturbed, "near_copies")]
)
def test_duplicates_among_the_real_rows_do_not_excuse_a_leak(disguise, test):
    real = pl.concat([people(9_000, 1), people(9_000, 1)[:1_000]])
    real = real.sample(fraction=1, shuffle=True, seed=0)
    train, holdout, fresh = real[:8_000], real[8_000:], people(8_000, 2)
    assert passes(assess_disclosure(train, holdout, fresh))
    leaky = disguise(pl.concat([fresh[400:], train[:400]]))
    assert test in failed(assess_disclosure(train, holdout, leaky))


def test_a_few_duplicates_do_not_hide_near_copies_in_a_small_table():
    train, holdout = pl.concat([TRAIN[:1_590], TRAIN[:10]]), HOLDOUT[:400]
    leaky = perturbed(pl.concat([train[100:180], FRESH[:1_920]]))
    assert assess_disclosure(train, holdout, FRESH[:2_000])["near_copies"].interval[1] <= 0.01
    assert "near_copies" in failed(assess_disclosure(train, holdout, leaky))


def test_copies_with_a_quarter_of_their_values_replaced_fail():
    rng = np.random.default_rng(0)
    train, holdout, fresh = (rng.integers(0, 100, (rows, 12)) for rows in (4_000, 1_000, 4_000))
    assert passes(assess_disclosure(*map(pl.DataFrame, (train, holdout, fresh))))
    fresh[:120, 3:] = train[:120, 3:]
    assert "near_copies" in failed(assess_disclosure(*map(pl.DataFrame, (train, holdout, fresh))))


def test_columns_that_repeat_others_cause_no_failure_and_hide_no_leak():
    def risks(synthetic):
        derived = {
            "total": pl.col("income") + pl.col("savings"),
            "inches": pl.col("height") / 2.54,
            "grade": pl.col("job") + "th",
            "year": pl.col("joined").dt.year(),
        }
        return assess_disclosure(*(t.with_columns(**derived) for t in (TRAIN, HOLDOUT, synthetic)))

    assert passes(risks(FRESH))
    assert "near_copies" in failed(risks(perturbed(pl.concat([TRAIN[:120], FRESH[120:]]))))


def test_sampling_the_training_rows_does_not_dilute_a_leak():
    leaky = pl.concat([FRESH[:900], TRAIN[:100]])
    risks = assess_disclosure(TRAIN.sample(1_500, seed=0), HOLDOUT, leaky, train_rows=4_000)
    low, high = risks["exact_copies"].interval
    assert 0.05 < low < 0.1 < high


@pytest.mark.parametrize(
    ("holdout", "synthetic"),
    [(HOLDOUT, REAL), (TRAIN, TRAIN), (TRAIN[:1000], TRAIN), (None, TRAIN), (HOLDOUT, REAL[1:])],
    ids=["both sides copied", "holdout is train", "holdout in train", "none", "all but one row"],
)
def test_the_real_table_has_top_risk_even_where_the_holdout_is_no_control(holdout, synthetic):
    risks = assess_disclosure(TRAIN, holdout, synthetic)
    assert failed(risks) == COPIES
    assert risks["exact_copies"].problem is None
    assert risks["exact_copies"].interval[0] > 0.98
    assert risks["membership_inference"].problem


def test_a_leak_from_both_sides_does_not_cancel_out():
    leaky = perturbed(pl.concat([FRESH[400:], REAL.sample(400, seed=0)]))
    assert "near_copies" in failed(assess_disclosure(TRAIN, HOLDOUT, leaky))


@pytest.mark.parametrize("holdout", [None, HOLDOUT[:0], HOLDOUT[:1], TRAIN])
def test_without_a_control_fresh_rows_neither_pass_nor_fail(holdout):
    risks = assess_disclosure(TRAIN, holdout, FRESH)
    assert not passes(risks)
    assert not failed(risks)


@pytest.mark.parametrize("synthetic", [FRESH[:0], FRESH.rename(str.upper)])
def test_a_test_that_could_not_run_never_passes(synthetic):
    assert all(risk.problem for risk in assess_disclosure(TRAIN, HOLDOUT, synthetic).values())


@pytest.mark.parametrize("columns", [["job", "owner"], ["age", "job", "region"], ["region"]])
def test_natural_matches_in_a_table_of_few_distinct_rows_are_no_leak(columns):
    train, holdout, fresh = (people(rows, rows)[columns] for rows in (8_000, 2_000, 10_000))
    assert passes(assess_disclosure(train, holdout, fresh))
    assert "exact_copies" in failed(assess_disclosure(train, holdout, train))


def with_column(frame, name, make, start):
    return frame.with_columns(pl.Series(name, [make(start + i) for i in range(frame.height)]))


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("email", lambda i: f"user{i}@example.org"),
        ("ssn", lambda i: i * 7_919 + 100_000_000),
        ("unremarkable", lambda i: f"Seen on ward {i} after a fall"),
    ],
)
def test_real_identifiers_on_fresh_rows_fail(name, make):
    train, holdout = with_column(TRAIN, name, make, 0), with_column(HOLDOUT, name, make, 4_000)
    assert passes(assess_disclosure(train, holdout, with_column(FRESH, name, make, 5_000)))
    for start in (0, 1_000, 4_900):
        risks = assess_disclosure(train, holdout, with_column(FRESH, name, make, start))
        assert not passes(risks)
        assert risks["exact_copies"].worst == name
        assert ("exact_copies" in failed(risks)) == (start < 4_000)


def test_an_identifier_on_several_rows_of_both_sides_is_still_one_person_s():
    def account(row):
        return f"AC-{row % 1_000}"

    tables = (with_column(table, "account_id", account, 0) for table in (TRAIN, HOLDOUT, FRESH))
    assert failed(assess_disclosure(*tables)) == {"exact_copies"}


def test_ten_verbatim_rows_do_not_pass_where_none_match_by_chance():
    assert not passes(assess_disclosure(TRAIN, HOLDOUT, pl.concat([FRESH[10:], TRAIN[:10]])))


@pytest.mark.parametrize(
    "make", [lambda i: "none" if i % 25 else f"Fell on ward {i}", lambda i: i * 7_919 + 10**9]
)
def test_lone_values_copied_in_an_ordinary_column_fail(make):
    train, holdout = with_column(TRAIN, "x", make, 0), with_column(HOLDOUT, "x", make, 4_000)
    risks = assess_disclosure(train, holdout, with_column(FRESH, "x", make, 0))
    assert "exact_copies" in failed(risks)
    assert risks["exact_copies"].worst == "x"


def test_row_numbers_are_no_leak_and_hide_none():
    train, holdout = TRAIN.with_row_index("id"), HOLDOUT.with_row_index("id", 4_000)
    assert passes(assess_disclosure(train, holdout, FRESH.with_row_index("id")))
    renumbered = TRAIN[:2_000].with_row_index("id", 9_000)
    assert failed(assess_disclosure(train, holdout, renumbered)) >= COPIES


def test_names_and_storage_types_do_not_change_the_risk():
    odd = dict(zip(TRAIN.columns, ["net mass (kg)", "*", "^a$", "key", "value", "0"], strict=False))
    leaky = pl.concat([FRESH[200:], TRAIN[:200]])
    restored = leaky.cast({"age": pl.Float32, "job": pl.Categorical})[TRAIN.columns[::-1]]
    plain = assess_disclosure(TRAIN, HOLDOUT, leaky)
    renamed = assess_disclosure(*(table.rename(odd) for table in (TRAIN, HOLDOUT, restored)))
    assert [risk.interval for risk in renamed.values()] == [r.interval for r in plain.values()]
    assert {"*", "^a$"} <= set(renamed["attribute_inference"].parts["columns"])


def test_empty_constant_and_infinite_columns_hide_nothing():
    extra = {"void": None, "one": 1, "far": pl.when(pl.col("age") > 80).then(np.inf).otherwise(0)}
    tables = (table.with_columns(**extra) for table in (TRAIN, HOLDOUT, TRAIN[:2_000]))
    assert failed(assess_disclosure(*tables)) >= COPIES


def test_the_inferred_column_is_named():
    train = TRAIN.with_columns(secret=pl.Series(np.random.default_rng(0).permutation(4_000)))
    holdout = HOLDOUT.with_columns(secret=train["secret"][:1_000])
    risk = assess_disclosure(train, holdout, train)["attribute_inference"]
    assert risk.interval[0] == risk.parts["columns"][risk.worst].interval[0]
    assert risk.parts["columns"]["secret"].raw == pytest.approx(0.95, abs=0.03)


def visits(units, seed):
    """Five rows a person, which differ in one column."""
    rows = people(units, seed).with_row_index(UNIT)[np.repeat(np.arange(units), 5)]
    return rows.with_columns(height=pl.col("height") + pl.int_range(pl.len()) % 5 / 10)


def test_a_person_s_own_rows_do_not_make_a_copy_look_natural():
    train, holdout = visits(800, 1), visits(200, 2)
    assert "near_copies" in failed(assess_disclosure(train, holdout, perturbed(train.drop(UNIT))))


@pytest.mark.parametrize("draw", [people, lambda rows, seed: visits(rows // 5, seed)])
def test_intervals_hold_the_true_risk_of_fresh_rows(draw):
    trials = [
        assess_disclosure(draw(800, seed), draw(200, 100 + seed), people(800, 200 + seed))
        for seed in range(60)
    ]
    for test in TOLERANCES:
        assert sum(risks[test].interval[0] == 0 for risks in trials) >= 55, test
    membership = [risks["membership_inference"] for risks in trials]
    spread = np.std([risk.raw for risk in membership])
    assert np.mean([risk.u for risk in membership]) == pytest.approx(spread, rel=0.25)


@pytest.mark.parametrize("name", ["*", "^a$", "(whole rows)"])
def test_a_risk_names_its_target_whatever_the_column_is_called(name):
    def coded(table, first):
        return table.hstack([pl.Series(name, [f"k{first + n:06}" for n in range(len(table))])])

    train, holdout = coded(TRAIN[:400], 0), coded(HOLDOUT[:100], 400)
    values, rows = (
        assess_disclosure(train, holdout, synthetic, identifiers=[name])["exact_copies"]
        for synthetic in (coded(FRESH[:400], 0), coded(TRAIN[:400], 1_000))
    )
    assert (values.worst, values.details["left_out"]) == (name, [name])
    assert (rows.target, rows.worst) == (Target(), None)


def test_pandas_tables_give_the_risks_that_polars_ones_do():
    tables = [table.head(600) for table in (TRAIN, HOLDOUT, FRESH)]
    risks = [assess_disclosure(*each) for each in (tables, [t.to_pandas() for t in tables])]
    assert [each.interval for each in risks[0].values()] == [e.interval for e in risks[1].values()]
