"""Chance matches are not copies, and copies are not chance."""

import numpy as np
import polars as pl
import pytest

import synthgate as sg
from synthgate.disclosure.assess import assess_disclosure
from synthgate.disclosure.rarity import Rarity
from synthgate.gate.evidence import Evidence
from tests.disclosure.test_disclosure import FRESH, HOLDOUT, TRAIN
from tests.support import OPEN, contract


def salaries(rows, rng, spread=8_000):
    is_senior = rng.random(rows) < 0.4
    salary = rng.normal(40_000 + 15_000 * is_senior, spread).astype(int)
    return pl.DataFrame({"salary": salary, "job": np.where(is_senior, "manager", "clerk")})


def crowded_salaries(rows, rng):
    return salaries(rows, rng, spread=1_000)


def salaries_without_duplicates(rows, rng):
    return (
        salaries(2 * rows, rng)
        .unique(maintain_order=True)[:rows]
        .sample(rows, shuffle=True, seed=0)
    )


def answers(rows, rng):
    leaning = rng.normal(size=(rows, 1)) + rng.normal(size=(rows, 8))
    return pl.DataFrame(np.digitize(leaning, [-1, 0, 1, 2]).astype(str))


def products(rows, rng):
    """Every column follows from the product, and many products are sold once."""
    product = rng.zipf(1.2, rows) % 10**6
    return pl.DataFrame({str(n): product * 7_919 % n / 10 for n in (997, 2_003, 5_003, 9_973)})


def invoices(rows, rng):
    price, count = rng.lognormal(8, 1, rows).round(2), rng.integers(1, 30, rows)
    return pl.DataFrame(
        {"price": price, "n": count, "net": price * count, "tax": price * count / 5}
    )


def results(train, holdout, synthetic, **options):
    """What the two tests of copies come to."""
    risks = assess_disclosure(train, holdout, synthetic, **options)
    decision = sg.assert_synth_contract(
        Evidence({}, held_out=holdout is not None, disclosure=risks)
    )
    return {decision[test].result for test in ("exact_copies", "near_copies")}


@pytest.mark.parametrize(
    "draw",
    [salaries, crowded_salaries, salaries_without_duplicates, answers, products, invoices],
)
def test_fresh_rows_never_fail_and_a_table_of_half_copies_always_does(draw):
    for seed in range(3):
        rng = np.random.default_rng(seed)
        real, fresh = draw(5_000, rng), draw(4_000, rng)
        train, holdout = real[:4_000], real[4_000:]
        leaky = pl.concat([train[:2_000], fresh[2_000:]])
        assert results(train, holdout, fresh) == {"pass"}
        assert results(train, None, fresh) == {"not_applicable"}
        assert "fail" in results(train, holdout, leaky)
        assert "fail" in results(train, None, leaky)


def test_a_salary_and_a_job_are_released_and_their_copies_are_not(tmp_path):
    rng = np.random.default_rng(0)
    real, holdout, fresh = (salaries(rows, rng) for rows in (20_000, 5_000, 20_000))
    assert sg.release(real, tmp_path / "fitted", **OPEN).result == "pass"
    assert sg.evaluate(real, fresh, metrics="tv").result == "pass"
    leaky = pl.concat([real[:2_000], fresh[2_000:]])
    release = sg.release(real, tmp_path / "leaky", synthetic=leaky, holdout=holdout, **OPEN)
    assert contract(release.manifest, "exact_copies").result == "fail"
    assert sg.evaluate(real, real.reverse(), metrics="tv").result == "fail"


def test_a_match_is_as_rare_between_real_rows_as_with_a_synthetic_one():
    columns = list(salaries(500, np.random.default_rng(0)).cast({"salary": pl.Float64}))
    alone = Rarity.of(columns, np.arange(500))
    paired = Rarity.of([pl.concat([each, each[:1]]) for each in columns], np.arange(501))
    assert (alone.row_counts[0], paired.row_counts[0]) == (1, 2)
    assert paired.of_rows[0] == pytest.approx(alone.of_rows[0] + 2 * np.log(502 / 501))


@pytest.mark.parametrize("holdout", [HOLDOUT, None])
def test_one_verbatim_row_fails_where_chance_could_give_none(holdout):
    assert "fail" not in results(TRAIN, holdout, FRESH)
    assert "fail" in results(TRAIN, holdout, pl.concat([FRESH, TRAIN[:1]]))


def test_one_verbatim_row_stops_a_release_until_it_is_left_out(tmp_path):
    def released(name, synthetic):
        return sg.release(TRAIN, tmp_path / name, synthetic=synthetic, holdout=HOLDOUT, **OPEN)

    leaky = pl.concat([FRESH, TRAIN[:1]])
    found = contract(released("first", leaky).manifest, "exact_copies")
    assert (found.result, found.finding[:10]) == ("fail", "1 real row")
    mended = leaky.join(
        TRAIN, on=TRAIN.columns, how="anti", nulls_equal=True, maintain_order="left"
    )
    assert released("second", mended).verdict.privacy_ok


def test_rows_that_were_entered_twice_can_still_be_copied():
    train, holdout = pl.concat([TRAIN, TRAIN]), pl.concat([HOLDOUT, HOLDOUT])
    assert results(train, holdout, FRESH) == {"pass"}
    assert "fail" in results(train, holdout, pl.concat([FRESH[200:], TRAIN[:200]]))


def test_columns_declared_as_placeholders_hide_no_copy_that_keeps_them(tmp_path):
    rng = np.random.default_rng(0)
    real, holdout, fresh = (
        pl.DataFrame(rng.integers(0, 30, (rows, 5)), schema=list("abcde"))
        for rows in (4_000, 2_000, 4_000)
    )
    leaky = pl.concat([real[:1_000], fresh[1_000:]])
    spec = {"columns": {name: {"placeholder": "identifier"} for name in "abcd"}}
    assert results(real, holdout, fresh, spec=spec) == {"pass"}
    for held in (holdout, None):
        assert sg.evaluate(real, leaky, holdout=held, spec=spec, metrics="tv").result == "fail"
    # A foreign key is published as it is, even if it is declared a placeholder.
    real.select("a", "b", "c", "d").unique().write_csv(parent := tmp_path / "parent.csv")
    spec["rules"] = {"foreign_keys": [{"columns": list("abcd"), "table": str(parent)}]}
    given = {"synthetic": real[:3_000], "holdout": holdout, "spec": spec}
    assert not sg.release(real, tmp_path / "out", **given, **OPEN).verdict.privacy_ok
