"""Analyses of histories and related tables, where a person's rows count as one."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import statsmodels.formula.api as smf
from statsmodels.genmod.families import Binomial

import synthgate as sg
from synthgate.analyses import noisy_sums, private
from synthgate.analyses.comparison import designs_of
from synthgate.analyses.exact import fit_exactly
from synthgate.analyses.questions import variables_of
from synthgate.analyses.views import Views
from synthgate.codec.stored import dump
from synthgate.data.dataset import UNIT, Dataset
from synthgate.data.schema import Table
from synthgate.data.source import Source
from synthgate.data.types import type_of
from synthgate.errors import InputError
from synthgate.model import file as model_file
from synthgate.model.calibrating import calibrated_by_person
from synthgate.model.model import Model
from synthgate.privacy.curator import Account, Curator
from synthgate.spec import load_spec
from synthgate.storage.home import MODEL_FILE
from synthgate.workflow.checks.analyses import real_views
from synthgate.workflow.real_table import open_real
from tests.analyses.survey import declaring
from tests.privacy.replay import LeakError, Recording
from tests.related.tables import BANK, bank, visits

RATES = {"formula": "rate = 'fixed' ~ amount + kind + customers.age", "family": "binomial"}
SPEC = {
    "tables": BANK,
    "analyses": [
        {"name": "rates", **RATES},
        {"name": "lent", "total": "amount", "by": "rate"},
        {"name": "size", "mean": "loans.amount", "by": "kind"},
    ],
}
REAL = bank(3_000)


def joined(tables):
    return tables["loans"].join(tables["customers"], "customer")


def test_estimates_and_clustered_errors_are_those_of_statsmodels():
    real = bank(300)
    loans = real["loans"].with_columns(pl.col("customer").shuffle(0))
    found = sg.evaluate(real, real | {"loans": loans}, spec=SPEC, metrics="tv")
    for tables, side in ((real, "real"), (real | {"loans": loans}, "synthetic")):
        rows = joined(tables).with_columns(y=(pl.col("rate") == "fixed") * 1).to_pandas()
        clusters = {"groups": rows["customer"], "use_correction": False}
        fit = smf.glm("y ~ amount + kind + age", rows, family=Binomial()).fit(
            cov_type="cluster", cov_kwds=clusters
        )
        order = ["Intercept", "amount", "kind[T.person]", "age"]
        answers = found.evidence.analyses[0].answers
        assert [getattr(a, side) for a in answers] == pytest.approx([*fit.params[order]], rel=1e-5)
        errors = [getattr(each, f"{side}_se") for each in answers]
        assert errors == pytest.approx([*fit.bse[order]], rel=1e-5)
    results = {each.name: each.result for each in found.assessment.contracts}
    assert (results["analysis lent"], results["analysis size"]) == ("pass", "fail")


@pytest.mark.parametrize(
    ("analysis", "options", "message"),
    [
        ({"mean": "customers.amount"}, {}, "In the analysis 'a'.*customers.amount"),
        ({"mean": "amount", "by": "loan"}, {}, "'loan' is not modelled"),
        ({"total": "amount"}, {"rows": 9_000}, "leave --rows out"),
        ({"mean": "exp(amount / 3)"}, {}, "20 extreme people decide"),
    ],
)
def test_what_could_not_be_right_is_refused_before_the_spend(analysis, options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        sg.release(REAL, tmp_path / "out", spec=declaring(**analysis) | {"tables": BANK}, **options)


def test_a_few_people_with_many_rows_are_refused_since_the_noise_hides_them(tmp_path):
    rows = visits(3_000).select("patient", "day", "weight")
    many = pl.concat([rows.filter(pl.col("patient") < 10).with_columns(weight=200.0)] * 60)
    with pytest.raises(InputError, match="20 extreme people decide its mean"):
        sg.fit(pl.concat([rows, many]), spec=declaring(mean="weight"), unit="patient", order="day")


@pytest.mark.parametrize(
    ("by", "references", "is_apart"),
    [
        ("age is null", {"loans": "loan"}, True),
        # A payment with no loan has no age, though its customer's other payments do.
        ("age is null", {"loans": "loan", "customers": "customer"}, False),
        ("rate", {"loans": "loan"}, False),
    ],
)
def test_a_person_is_taken_to_be_in_one_group_only_if_no_rows_could_break_that(
    by, references, is_apart
):
    payments = REAL["loans"].select("loan", "customer", paid="amount")
    tables = BANK | {"payments": {"references": references}}
    options = dict.fromkeys(["epsilon", "delta", "unit", "max_rows", "drop", "scheduler"])
    spec = declaring(mean="paid", by=by) | {"tables": tables}
    real = open_real(REAL | {"payments": payments}, spec, no_dp=True, seed=0, **options)
    views = Views.of(real.released(real.curator), real.related.joiner)
    variables = variables_of(real.spec.analyses[0], views.tables["payments"], None)
    assert views.has_one_group_each("payments", variables) is is_apart


def panel(people, seed, shared=1.0):
    """A person's rows are alike, and those who have many have a higher outcome."""
    rng = np.random.default_rng(seed)
    counts = np.ceil(rng.lognormal(1, 0.8, people)).astype(int)
    whose = np.repeat(np.arange(people), counts)
    x, treated = rng.normal(size=whose.size), (rng.random(people) < 0.5)[whose]
    own = shared * rng.normal(size=people) + 0.3 * np.log(counts)
    y = x + treated + own[whose] + rng.normal(size=whose.size)
    return pl.DataFrame({"x": x, "treated": treated, "y": y, UNIT: whose.astype(np.uint64)})


def measured(real, pilot, rho, rng, **analysis):
    """The exact fits of its last question, and its measurement."""
    types = {name: type_of(dtype) for name, dtype in real.drop(UNIT).schema.items()}
    spec = load_spec(declaring(**analysis))
    table, source = Table.declared(types, spec), Source.of(real, types)
    variables = variables_of(spec.analyses[0], table, None)
    design = designs_of(variables, table, Source.of(pilot, types), 10, "")[-1]
    curator = Curator(Dataset.of(source, table), Account("training", rho), is_bounded=False)
    found = private.measure_privately(design, curator, pilot, rows=real.height, rho=rho, rng=rng)
    return fit_exactly(design, source), found.fits


def test_intervals_hold_the_answer_of_all_rows_and_errors_are_clustered():
    # A poor model, whose people are less unlike each other than the real ones.
    rng, pilot, covered, ratios = np.random.default_rng(0), panel(4_000, 0, 0.6), [], []
    for seed in range(5):
        for analysis in ({"formula": "y ~ x + treated"}, {"mean": "y", "by": "x > 0"}):
            truths, fits = measured(panel(4_000, 1 + seed), pilot, 0.03, rng, **analysis)
            for truth, fit in zip(truths, fits, strict=True):
                low, high = np.quantile(fit.estimates, [0.025, 0.975], axis=0)
                covered += [*(low <= truth.estimates) & (truth.estimates <= high)]
                ratios += [*np.median(fit.errors, axis=0) / truth.errors]
    # At 95%, fewer than 18 of these 25 have a chance of 1 in 50,000.
    assert (len(covered), sum(covered) >= 18) == (25, True)
    assert np.median(ratios) == pytest.approx(1, abs=0.2)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bank")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("synthgate.model.calibrating._PILOT_PEOPLE", 6_000)
        release = sg.release(REAL, folder / "out", spec=SPEC, epsilon=8, home=folder / "home")
    results = {each.name: each.result for each in release.manifest.contracts}
    assert [results[f"analysis {each['name']}"] for each in SPEC["analyses"]] == ["pass"] * 3
    strict = {"tolerances": {"analyses": 0.001}}
    again = sg.rejudge(folder / "out", folder / "again", spec=strict, home=folder / "home")
    assert "analysis rates" in [each.name for each in again.manifest.contracts if each.blocks]
    return sg.load_model(folder / "out" / MODEL_FILE)


def replayed(model, tables, recording):
    options = dict.fromkeys(["epsilon", "delta", "unit", "max_rows", "drop", "scheduler"])
    real = open_real(tables, SPEC, no_dp=True, seed=0, **options)
    values = real_views(real, model.related.views.own)[1].spending(Account("training", 0.1))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("synthgate.model.calibrating._PILOT_PEOPLE", 2_000)
        patch.setattr("synthgate.model.calibrating._has_spare_keys", lambda _: False)
        patch.setattr(Curator, "measure", recording.listening_to("measure"))
        plain = replace(model, people_calibration=None)
        found = calibrated_by_person(plain, values, real.spec, np.random.default_rng(0))
    return model_file.digest(dump(Model, found))


def with_person(amount):
    """Who has 10,000 loans, in both groups of `rate`."""
    loans = {
        "loan": 10**7 + np.arange(10_000),
        "customer": -1,
        "rate": ["fixed", "variable"] * 5_000,
    }
    added = {
        "customers": {"customer": -1, "kind": "firm", "age": 69},
        "loans": loans | {"amount": amount},
    }
    return {n: pl.concat([pl.DataFrame(added[n], each.schema), each]) for n, each in REAL.items()}


@pytest.mark.filterwarnings("error")
def test_a_person_with_many_rows_changes_the_model_only_through_the_mechanisms(model, monkeypatch):
    first, moved = Recording(), set()
    digest = replayed(model, REAL, first)
    for amount in (150.0, 1e308):
        again = Recording(first)
        assert replayed(model, with_person(amount), again) == digest
        moved |= again.moved
    steps = ("rates, slopes", "rates, scores", "lent by group, scores", "size by group, scores")
    assert {f"analysis {each}" for each in steps} <= moved
    # The fault of bounding each row, and not each person.
    monkeypatch.setattr(noisy_sums, "unit_sums", lambda values, _: values)
    monkeypatch.setattr(noisy_sums, "for_each_row", lambda values, _: values)
    monkeypatch.setattr(private, "_bound", lambda *_: 0.1)
    replayed(model, REAL, first := Recording())
    with pytest.raises(LeakError, match="rates, slopes"):
        replayed(model, with_person(150.0), Recording(first))


def test_whole_people_are_steered_to_an_answer_that_the_generator_lacks(model, monkeypatch):
    monkeypatch.setattr("synthgate.model.calibrating._PILOT_PEOPLE", 6_000)
    spec = declaring(formula="amount ~ kind + age") | {"tables": BANK}
    amounts = joined(REAL).select("loan", pl.col("amount") + 0.12 * (pl.col("age") - 45))
    older = REAL | {"loans": REAL["loans"].update(amounts, "loan")}
    options = dict.fromkeys(["epsilon", "delta", "unit", "max_rows", "drop", "scheduler"])
    real = open_real(older, spec, no_dp=True, seed=0, **options)
    own = model.related.views.own
    plain = replace(model, people_calibration=None)
    steered = calibrated_by_person(
        plain, real_views(real, own)[1], real.spec, np.random.default_rng(0)
    )

    def slope(tables):
        return smf.ols("amount ~ kind + age", joined(tables).to_pandas()).fit().params["age"]

    drawn = steered.sample(3_000, seed=0)
    # Its standard error is 0.011.
    assert abs(slope(plain.sample(3_000, seed=0)) - slope(older)) > 0.06
    assert slope(drawn) == pytest.approx(slope(older), abs=0.011)
    assert drawn["customers"].height == 3_000
    assert (
        joined(drawn).height
        == drawn["loans"].height
        == pytest.approx(REAL["loans"].height, rel=0.1)
    )
    assert steered.sample(1, seed=0)["customers"].height == 1
