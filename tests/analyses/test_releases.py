"""Declared analyses through a release: they steer it, are judged, and can stop it."""

from dataclasses import replace

import polars as pl
import pytest
import statsmodels.formula.api as smf

import synthgate as sg
from tests.analyses.survey import declaring, survey
from tests.support import COPULA, OPEN, contract

FORMULA = "pay ~ age + sex * region"
REAL = survey(12_000).select("age", "sex", "region", "pay")
TRUTH = smf.ols(FORMULA, REAL.to_pandas()).fit()


def errors(rows):
    """In the real table's standard errors."""
    return ((smf.ols(FORMULA, rows.to_pandas()).fit().params - TRUTH.params) / TRUTH.bse).abs()


@pytest.fixture(scope="module")
def private(tmp_path_factory):
    folder = tmp_path_factory.mktemp("private")
    spec = declaring(formula=FORMULA)
    return sg.release(REAL, folder / "out", spec=spec, home=folder / "home"), folder / "home"


def test_a_private_release_gives_the_real_answer(private):
    release, _ = private
    assert release
    assert errors(pl.read_parquet(release.folder / "synthetic.parquet")).max() < 3
    for answer in release.manifest.analyses[0].answers:
        assert answer.synthetic == pytest.approx(answer.real, abs=0.3 * answer.real_se)
        low, high = answer.population_interval
        assert high - low > 3.5 * answer.real_se


def test_its_model_gives_the_same_answers_and_honours_a_condition(private):
    release, _ = private
    model = sg.load_model(release.model_path)
    first = errors(pl.read_parquet(release.folder / "synthetic.parquet"))
    assert errors(model.sample(seed=1)).tolist() == pytest.approx(first.tolist(), abs=0.4)
    assert model.sample(300, where="sex = 'm'")["sex"].unique().to_list() == ["m"]
    assert model.sample(0).is_empty()


def test_a_model_whose_measurement_does_not_fit_it_is_refused(private, tmp_path):
    model = sg.load_model(private[0].model_path)
    (own,) = model.measurements
    for levels in ({}, own.question.levels | {"region": ("east", "west")}):
        odd = replace(own, question=replace(own.question, levels=levels))
        replace(model, measurements=(odd,)).save(path := tmp_path / str(len(levels)))
        with pytest.raises(sg.InputError, match="damaged"):
            sg.load_model(path)


def test_a_stricter_policy_judges_the_same_measurement(private, tmp_path):
    release, home = private
    strict = {"tolerances": {"analyses": 0.01}}
    again = sg.rejudge(release.folder, tmp_path / "again", spec=strict, home=home)
    assert not again
    assert contract(again.manifest, "analysis a").blocks


def test_a_given_model_needs_the_same_analysis(private, tmp_path):
    release, _ = private
    given = {"model": release.model_path, "holdout": survey(5_000, 1).select(REAL.columns)}
    with pytest.raises(sg.InputError, match="not fitted with the spec's analysis 'a'"):
        sg.release(REAL, tmp_path / "out", spec=declaring(formula="pay ~ age"), **given)
    spec = declaring(formula=FORMULA, standard_errors=0.01, relative=0)
    again = sg.release(REAL, tmp_path / "out", spec=spec, **given)
    assert contract(again.manifest, "analysis a").blocks


def test_steering_mends_an_interaction_that_the_generator_cannot_hold():
    plain = sg.fit(REAL, spec=COPULA, **OPEN).sample(seed=0)
    steered = sg.fit(REAL, spec=COPULA | declaring(formula=FORMULA), **OPEN).sample(seed=0)
    assert errors(plain).max() > 5
    assert errors(steered).max() < 0.5
    for name in ("sex", "region"):
        ours, theirs = (t[name].value_counts().sort(name)["count"] for t in (steered, REAL))
        assert (ours.cast(pl.Int64) - theirs).abs().max() < 0.015 * REAL.height


def test_no_row_is_drawn_that_would_stop_the_analysis():
    real = REAL.head(3_000).select(low="age", high=pl.col("age") + (pl.col("pay") > 30) * 9 + 1)
    spec = COPULA | {"structure": {"find": False}}
    plain, steered = (
        sg.fit(real, spec=spec | more, **OPEN).sample(seed=0)
        for more in ({}, declaring(mean="log(high - low)"))
    )
    assert (plain["high"] <= plain["low"]).any()
    assert (steered["high"] > steered["low"]).all()


def test_another_tools_rows_are_refused_for_a_wrong_answer(tmp_path):
    flat = survey(2_000, 1).select(REAL.columns).with_columns(pl.col("pay") + 5)
    spec = declaring(mean="pay")
    release = sg.release(REAL.head(2_000), tmp_path / "out", synthetic=flat, spec=spec, **OPEN)
    assert contract(release.manifest, "analysis a").result == "fail"


def test_the_dry_run_names_the_groups_that_are_too_small(monkeypatch):
    monkeypatch.setattr("synthgate.workflow.dry_run._MOST_RUNS", 1)
    few = pl.when(pl.int_range(pl.len()) < 15).then(pl.lit("isle")).otherwise("region")
    real = REAL.select("pay", region=few)
    spec = declaring(mean="pay", by="region")
    spec["analyses"].append({"name": "b", "formula": "pay ~ region"})
    forecast = sg.release(real, spec=spec, dry_run=True)
    assert forecast.unchecked == {"a": ["region = isle"], "b": ["region = isle"]}
    own = [each for each in forecast.expected if each.name.startswith("analysis")]
    missed = [replace(each, recommended=to) for each, to in zip(own, (1.4, 1.2), strict=True)]
    assert replace(forecast, expected=missed).recommended_spec.endswith("\nanalyses = 1.4")
    assert not sg.Ledger().standings()


SMALL = survey(3_000)
PANEL = SMALL.select("pay", person=pl.int_range(pl.len()) // 2)
LONG_TAIL = SMALL.with_columns(pl.col("pay") * (1 + 30 * (pl.int_range(pl.len()) < 15)))
PLACE = pl.int_range(pl.len())
ISLE = SMALL.select("pay", region=pl.when(PLACE < 12).then(pl.lit("isle")).otherwise("region"))
RICH = SMALL.select(pay=pl.col("pay") * (1 + 3 * (PLACE < 15)), is_town=PLACE < 150)


@pytest.mark.parametrize(
    ("analysis", "options", "message"),
    [
        ({"mean": "pai"}, {}, "analysis 'a'.*no column 'pai'.*'pay'"),
        ({"mean": "pay"}, {"drop": "pay"}, "no column 'pay'"),
        ({"mean": "sex"}, {}, "is text; ask about one of its levels"),
        ({"share": "age"}, {}, "is not a condition"),
        ({"mean": "pay", "total": "pay"}, {}, "exactly one of"),
        ({"survival": "years", "event": "died"}, {}, "go together"),
        ({"survival": "years", "event": "died", "at": [90]}, {}, "followed up"),
        ({"mean": "pay", "where": "age > 200"}, {}, "no row has all the values"),
        ({"formula": "pay ~ __import__('os')"}, {}, "no function __import__"),
        ({"formula": "pay ~ age + I(2 * age)"}, {}, "follows from the terms before it"),
        ({"formula": "pay ~ C(region, ref = 'wst')"}, {}, "not a common level.*west"),
        ({"formula": "region ~ age", "family": "binomial"}, {}, "3 common levels"),
        ({"formula": "visits ~ age", "family": "binomial"}, {}, "not between 0 and 1"),
        ({"formula": "I(age > 40) ~ age", "family": "binomial"}, {}, "without limit"),
        ({"formula": "pay ~ log(visits)"}, {}, "logarithm of 0.*`where`"),
        ({"total": "pay"}, {"rows": 9_000}, "With --rows the total"),
        ({"mean": "pay"}, {"real": PANEL, "unit": "person", "max_rows": 1}, "raise --max-rows"),
        ({"mean": "pay"}, {"real": LONG_TAIL}, "extreme rows decide its mean"),
        ({"mean": "pay", "by": "is_town"}, {"real": RICH}, "its mean where is_town = true"),
        ({"mean": "age", "by": "pay * age"}, {}, "makes 0 groups"),
        ({"formula": "pay ~ sex", "by": "sex"}, {}, "in any group"),
        ({"mean": "pay", "by": "region", "every_group": True}, {"real": ISLE}, "isle is too small"),
        ({"formula": "pay ~ sex", "where": "sex = 'f'"}, {}, "needs two levels"),
        ({"formula": "I(2 * age) ~ age"}, {}, "follows exactly"),
    ],
    ids=lambda each: each[:20] if isinstance(each, str) else "",
)
def test_a_hopeless_analysis_is_refused_before_the_spend(analysis, options, message, tmp_path):
    options = {"real": SMALL, "output": tmp_path / "out", "epsilon": 8} | options
    with pytest.raises(sg.InputError, match=message):
        sg.release(spec=declaring(**analysis), **options)
    assert not sg.Ledger().standings()
