"""Without noise, each analysis gives what statsmodels does, and a wrong table never passes."""

from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

import synthgate as sg
from synthgate.analyses.comparison import compare_exactly
from synthgate.data.schema import Table
from synthgate.data.source import Source
from synthgate.data.types import type_of
from synthgate.spec import load_spec
from tests.analyses.survey import declaring, survey
from tests.privacy.replay import shrink_partitions
from tests.support import contract

REAL = survey(2_000)
HOLED = REAL.with_columns(
    pl.when(pl.int_range(pl.len()) % step > 0).then(name).name.keep()
    for name, step in (("age", 17), ("sex", 23), ("pay", 29))
)


def compared(real=REAL, synthetic=None, weights=None, **analysis):
    spec = load_spec(declaring(weights, **analysis))

    def source(frame):
        return Source.of(frame, {name: type_of(dtype) for name, dtype in frame.schema.items()})

    table = Table.declared(source(real).types, spec)
    theirs = source(real if synthetic is None else synthetic)
    return compare_exactly(spec.analyses[0], table, weights, source(real), theirs)


def reals(result, field="real"):
    return [getattr(each, field) for each in result.answers]


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("pay ~ age + I(age**2) + sex * region", "gaussian"),
        ("np.log(pay) ~ 0 + region + sex + age:region", "gaussian"),
        ("pay ~ sex / age + C(np.minimum(visits, 2))", "gaussian"),
        ("pay ~ 0 + sex:region", "gaussian"),
        ("I(1 * (ill == 'yes')) ~ np.sqrt(age) + sex * region + I(pay > 30)", "binomial"),
        ("visits ~ age * sex + region", "poisson"),
        ("I(visits * 1000) ~ age", "poisson"),
    ],
)
@pytest.mark.parametrize("weights", [None, "weight"])
def test_a_regression_is_that_of_statsmodels(formula, family, weights, monkeypatch):
    shrink_partitions(monkeypatch, 6_000)
    used = [name for name in HOLED.columns if name in formula]
    frame = HOLED.drop_nulls(used).to_pandas()
    options = {"var_weights": frame["weight"]} if weights else {}
    model = smf.glm(formula, frame, family=getattr(sm.families, family.title())(), **options)
    theirs = model.fit(cov_type="HC0" if weights else "nonrobust", tol=1e-11)
    ours = compared(HOLED, weights=weights, formula=formula, family=family)
    # The two list their terms in different orders.
    found = np.array(sorted(zip(reals(ours), reals(ours, "real_se"), strict=True)))
    assert found == pytest.approx(
        np.array(sorted(zip(theirs.params, theirs.bse, strict=True))), rel=1e-5
    )
    assert ours.gap == pytest.approx((0, 0))


def test_text_outcomes_baselines_and_offsets():
    frame = REAL.to_pandas()
    ours = compared(formula="ill ~ C(region, ref = 'west')", family="binomial")
    theirs = smf.logit("I(1 * (ill == 'yes')) ~ C(region, Treatment('west'))", frame).fit(disp=0)
    assert reals(ours) == pytest.approx(theirs.params.tolist())
    assert reals(ours, "term") == ["intercept", "region = east", "region = north"]
    assert "The baseline is region = west, ill = no." in ours.question
    for same in ("C(region, Treatment(reference='west'))", "relevel(factor(region), 'west')"):
        assert reals(compared(formula=f"ill ~ {same}", family="binomial")) == reals(ours)
    ours = compared(formula="visits ~ sex + offset(log(age))", family="poisson")
    theirs = smf.poisson("visits ~ sex", frame, exposure=frame["age"]).fit(disp=0)
    assert reals(ours) == pytest.approx(theirs.params.tolist())


def test_means_shares_and_totals_by_group():
    rows = HOLED.filter(pl.col("age") > 30)
    groups = [rows, *(rows.filter(sex=each) for each in "fm")]
    asked = {"real": HOLED, "by": "sex", "where": "age > 30"}
    means = compared(**asked, mean="pay")
    assert reals(means, "group") == [None, "sex = f", "sex = m"]
    assert reals(means) == pytest.approx([each["pay"].mean() for each in groups])
    errors = [each["pay"].std(ddof=0) / each["pay"].count() ** 0.5 for each in groups]
    assert reals(means, "real_se") == pytest.approx(errors)
    ill = [(each["ill"] == "yes") * each["weight"] for each in groups]
    shares = [own.sum() / each["weight"].sum() for own, each in zip(ill, groups, strict=True)]
    assert reals(compared(**asked, weights="weight", share="ill = 'yes'")) == pytest.approx(shares)
    totals = compared(**asked, weights="weight", total="ill = 'yes'")
    assert reals(totals) == pytest.approx([each.sum() for each in ill])
    padded = np.pad(ill[1].to_numpy(), (0, HOLED.height - len(ill[1])))
    assert totals.answers[1].real_se == pytest.approx(padded.std() * HOLED.height**0.5)


@pytest.mark.parametrize("decimals", [2, 0])
def test_survival_is_kaplan_and_meiers(decimals):
    real = REAL.with_columns(pl.col("years").round(decimals))
    ours = compared(real, survival="years", event="died", at=[6, 2])
    curve = sm.SurvfuncRight(real["years"].to_numpy(), real["died"].to_numpy())
    places = np.searchsorted(curve.surv_times, [2, 6], side="right") - 1
    assert reals(ours) == pytest.approx(curve.surv_prob[places], abs=0.002)
    assert reals(ours, "real_se") == pytest.approx(curve.surv_prob_se[places], rel=0.03)


def test_the_time_between_two_dates_counts_days():
    start = date(2030, 1, 1)
    real = pl.DataFrame({"start": start, "end": [start + timedelta(n) for n in range(101)]})
    assert reals(compared(real, mean="end - start")) == pytest.approx([50])


def test_the_gap_is_the_difference_over_what_is_allowed():
    error, mean = REAL["pay"].std(ddof=0) / 2_000**0.5, REAL["pay"].mean()
    moved = REAL.with_columns(pl.col("pay") + 1.5)
    assert compared(synthetic=moved, mean="pay").gap[1] == pytest.approx(1.5 / (mean / 10))
    assert compared(synthetic=moved, mean="pay", relative=0).gap[1] == pytest.approx(0.5 / error)
    assert compared(synthetic=moved, mean="pay", absolute=6).gap[1] == pytest.approx(0.25)


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        (pl.col("region").replace("west", "east"), "no row has region = west"),
        (pl.when(region="west").then(pl.lit("no")).otherwise("ill").alias("ill"), "without limit"),
        (pl.lit(40).alias("age"), "no row has age, or it follows"),
        (pl.lit(None, pl.Int64).alias("age"), "no row has all the values"),
    ],
)
def test_what_cannot_be_fitted_has_no_gap(change, problem):
    broken, asked = (
        REAL.with_columns(change),
        {"formula": "ill ~ age + region", "family": "binomial"},
    )
    result = compared(synthetic=broken, **asked)
    assert result.gap is None
    assert problem in result.problem


def test_a_missing_group_blocks_and_a_tiny_one_is_not_named():
    lacking = REAL.filter(pl.col("region") != "west")
    assert "where region = west" in compared(synthetic=lacking, mean="pay", by="region").problem
    real = pl.concat([REAL, REAL.head(9).with_columns(region=pl.lit("secret"))])
    assert "secret" not in repr(compared(real, mean="pay", by="region"))
    assert "secret" not in repr(compared(real, formula="pay ~ region"))


def test_a_total_of_a_few_people_is_neither_shown_nor_checked():
    asked = {"total": "pay * (region != 'west' or (age = 20 and sex = 'f'))", "by": "region"}
    result = compared(**asked)
    assert result.unchecked_groups == ["region = west"]
    assert (result.answers[-1].real, result.gap) == (None, (0, 0))
    assert compared(**asked, every_group=True).gap is None


def with_first(rows, frame=REAL, **values):
    is_first = pl.int_range(pl.len()) < rows
    return frame.with_columns(
        pl.when(is_first).then(pl.lit(value)).otherwise(name).alias(name)
        for name, value in values.items()
    )


@pytest.mark.parametrize(
    ("analysis", "rows"),
    [
        ({"share": "flag = 1"}, 9),
        ({"share": "flag = 0"}, 9),
        ({"mean": "flag * pay"}, 1),
        ({"formula": "pay ~ I(1 - flag)"}, 9),
        ({"formula": "pay ~ age + I(5 + flag)"}, 3),
        ({"survival": "years", "event": "flag", "at": [15]}, 9),
    ],
)
def test_an_answer_that_singles_out_a_few_people_is_not_given(analysis, rows):
    plain = REAL.with_columns(flag=0, years=pl.col("years") + 15 * (pl.int_range(pl.len()) > 50))
    assert "fewer than 10 people" in compared(with_first(rows, plain, flag=1), **analysis).problem
    assert compared(with_first(12, plain, flag=1), **analysis).gap == (0, 0)


def test_the_baseline_of_a_group_does_not_show_one_persons_value():
    men = with_first(200, region="isle", sex="m")
    result = compared(with_first(1, men, sex="f", pay=77.0), formula="pay ~ sex", by="region")
    assert result.unchecked_groups == ["region = isle"]
    assert {each.real for each in result.answers if each.group == "region = isle"} == {None}


def test_a_hidden_group_is_not_the_difference_of_the_shown_ones():
    real = with_first(1, region="secret")
    moved = real.with_columns(pl.col("pay") * 1.0123)
    result = compared(real, moved, total="pay", by="region")
    west = next(each for each in result.answers if each.group == "region = west")
    assert (west.real, west.allowed, west.gap, west.standing) == (None, None, 0.1, "within")
    assert result.unchecked_groups == ["region = (other)"]
    assert compared(real, total="pay", by="region", every_group=True).gap is None
    assert None not in reals(compared(total="pay", by="region"))


def test_a_group_with_hardly_any_real_cases_cannot_have_many_synthetic_ones():
    well = pl.when(region="west").then(pl.lit("no")).otherwise("ill")
    ill = pl.when(region="west").then(pl.lit("yes")).otherwise("ill")
    for synthetic in (REAL, REAL.with_columns(ill=ill)):
        result = compared(REAL.with_columns(ill=well), synthetic, share="ill = 'yes'", by="region")
        assert result.gap is None
        assert "where region = west" in result.problem


def test_rare_levels_are_named_as_unchecked_and_do_not_stop_the_fit():
    real = with_first(7, with_first(14, region="isle", ill="no"), region="rock")
    result = compared(real, formula="ill ~ sex * region", family="binomial")
    assert result.gap == (0, 0)
    assert [str(each) for each in result.answers if not each.is_checked] == ["region = (other)"]


def test_a_total_is_not_compared_on_another_scale():
    doubled = REAL.head(1_000).with_columns(pl.col("pay") * 2)
    assert "0.5 times the real rows" in compared(synthetic=doubled, total="pay").problem
    unweighted = {"synthetic": REAL.drop("weight"), "weights": "weight"}
    assert "no weights" in compared(**unweighted, total="pay").problem


def test_a_date_has_no_size_to_allow_a_tenth_of():
    real = pl.DataFrame({"day": [date(2030, 1, 1) + timedelta(n) for n in range(400)]})
    assert compared(real, real.select(pl.col("day") + timedelta(100)), mean="day").gap[0] > 1


def test_evaluate_takes_columns_in_another_order_and_type():
    real = REAL.select("pay", pl.col("region").cast(pl.Enum(["west", "north", "east"])))
    other = real.select(pl.col("region").cast(pl.String), "pay")
    found = sg.evaluate(real, other, spec=declaring(formula="pay ~ region"), metrics=["tv"])
    (result,) = found.assessment.analyses
    assert reals(result, "term") == ["intercept", "region = north", "region = west"]
    assert result.gap == pytest.approx((0, 0))


def test_evaluate_fails_a_lost_interaction_and_lists_a_looser_tolerance():
    real, fresh = survey(4_000), survey(4_000, 1)
    flat = fresh.with_columns(pl.col("region").shuffle(0))

    def judged(synthetic, **more):
        spec = declaring(formula="pay ~ age + sex * region", **more)
        return sg.evaluate(real, synthetic, spec=spec, metrics=["tv"]).assessment

    assert contract(judged(real.sample(fraction=1, shuffle=True)), "analysis a").result == "pass"
    lost = contract(judged(flat), "analysis a")
    assert (lost.result, lost.evidence["worst"]) == ("fail", "sex = m × region = north")
    lenient = judged(flat, standard_errors=30)
    assert contract(lenient, "analysis a").result == "pass"
    assert "standard_errors = 30 in place of 3" in str(lenient.waivers[0])
