"""The private estimate of an analysis: its intervals, and what one more row can change."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from synthgate.analyses import tails
from synthgate.analyses.comparison import compare, designs_of
from synthgate.analyses.exact import fit_exactly
from synthgate.analyses.measurement import Measurement
from synthgate.analyses.private import measure_privately
from synthgate.analyses.questions import variables_of
from synthgate.codec.stored import dump
from synthgate.data.dataset import Dataset
from synthgate.data.schema import Table
from synthgate.data.source import Source
from synthgate.data.types import type_of
from synthgate.errors import InputError
from synthgate.model import file as model_file
from synthgate.model.fitting import fit_model
from synthgate.model.model import Model
from synthgate.privacy.curator import Account, Curator
from synthgate.spec import load_spec
from tests.analyses.survey import declaring, survey
from tests.privacy.replay import LeakError, Recording

ROWS = 5_000
TYPES = {name: type_of(dtype) for name, dtype in survey(1).schema.items()}
TABLE = Table.declared(TYPES, load_spec(None))
# A poor model: a third of its rows have lost the ties of `sex` and `age`.
PILOT = pl.concat(
    [survey(6_000, 1), survey(3_000, 2).with_columns(pl.col("sex", "age").shuffle(0))]
).sample(fraction=1, shuffle=True, seed=0)


def measured(real, rho, rng, weights=None, **analysis):
    """The exact fits of its last question, and the measurements of all."""
    (asked,) = load_spec(declaring(weights, **analysis)).analyses
    source = Source.of(real, TYPES)
    designs = designs_of(variables_of(asked, TABLE, weights), TABLE, Source.of(PILOT, TYPES), 10)
    curator = Curator(Dataset.of(source, TABLE), Account("training", rho * len(designs)))
    options = {"rows": real.height, "rho": rho, "rng": rng}
    found = [measure_privately(each, curator, PILOT, **options) for each in designs]
    assert curator.rho_left == pytest.approx(0, abs=1e-9)
    return fit_exactly(designs[-1], source), found


def test_intervals_hold_the_real_tables_answers():
    rng, covered, widths = np.random.default_rng(0), [], []
    asked = [
        {"formula": "pay ~ age + sex * region"},
        {"formula": "ill ~ age + sex", "family": "binomial", "weights": "weight"},
        {"total": "exp(pay / 5)", "by": "region"},
    ]
    for seed in range(8):
        for analysis in asked:
            truths, found = measured(survey(ROWS, 10 + seed), 0.03, rng, **analysis)
            for truth, fit in zip(truths, found[-1].fits, strict=True):
                low, high = np.quantile(fit.estimates, [0.025, 0.975], axis=0)
                covered += [*(low <= truth.estimates) & (truth.estimates <= high)]
                widths += [*(high - low) / truth.errors]
    # At 95%, fewer than 88 of these 104 have a chance of 1 in 50,000.
    assert (len(covered), sum(covered) >= 88) == (104, True)
    assert np.median(widths) < 5


@pytest.mark.parametrize(
    "analysis",
    [
        {"formula": "visits ~ age + sex * region", "family": "poisson"},
        {"survival": "years", "event": "died", "at": [2, 5], "by": "sex"},
        {"share": "ill = 'yes'", "weights": "weight"},
    ],
    ids=["regression", "survival", "share"],
)
def test_with_little_noise_the_answer_and_its_error_are_the_real_ones(analysis):
    truths, found = measured(survey(ROWS), 300, np.random.default_rng(0), **analysis)
    for truth, fit in zip(truths, found[-1].fits, strict=True):
        assert (np.abs(fit.centre - truth.estimates) < 0.3 * truth.errors).all()
        assert np.median(fit.errors, axis=0) == pytest.approx(truth.errors, rel=0.2)


def test_a_table_with_another_answer_fails_and_a_separated_outcome_never_passes():
    real, rng = survey(20_000), np.random.default_rng(0)

    def gap(real, synthetic, **analysis):
        _, found = measured(real, 0.03, rng, **analysis)
        return compare(found, TABLE, Source.of(synthetic, TYPES)).gap

    assert gap(real, real, formula="pay ~ age + sex")[1] < 1
    assert gap(real, PILOT, formula="pay ~ age + sex")[0] > 1
    never = pl.when(region="west").then(pl.lit("no")).otherwise("ill").alias("ill")
    separated = real.with_columns(never)
    # The closest that a table which can be fitted comes to it.
    nearly = pl.concat([separated, real.filter(region="west", ill="yes").head(1)])
    assert gap(separated, nearly, formula="ill ~ region", family="binomial")[1] > 1


def test_a_term_that_the_model_lacks_is_never_passed_over():
    with pytest.raises(InputError, match="needs two levels"):
        measured(survey(ROWS), 1, None, formula="pay ~ sex + I(age > 90)")


def test_noise_alone_does_not_make_a_group_clearly_wrong():
    (asked,) = load_spec(declaring(formula="pay ~ age + sex * region", by="ill")).analyses
    source, rng = Source.of(PILOT, TYPES), np.random.default_rng(0)
    designs = designs_of(variables_of(asked, TABLE, None), TABLE, source, 10)
    whole, groups = (Measurement.exact(each, source) for each in designs)

    def result(shift):
        """Each group has noise of 30 standard errors."""
        fits = [
            replace(
                fit,
                estimates=fit.estimates + fit.errors * rng.normal(shift, 30, (1_000, 7)),
                errors=fit.errors.repeat(1_000, axis=0),
            )
            for fit in groups.fits
        ]
        exact = {n: getattr(whole.fits[0], n).repeat(1_000, 0) for n in ("estimates", "errors")}
        first = replace(whole, fits=(replace(whole.fits[0], **exact),))
        return compare([first, replace(groups, fits=tuple(fits))], TABLE, source)

    assert (result(30).gap, len(result(30).unchecked_groups)) == ((0, 0), 2)
    assert result(300).gap[0] > 1


SPEC = load_spec(
    {
        "evaluation": {"weights": "weight"},
        "analyses": [
            {"name": "linear", "formula": "pay ~ I(age^2) * visits"},
            {"name": "counts", "formula": "visits ~ pay", "family": "poisson"},
            {"name": "sum", "total": "pay", "by": "sex"},
        ],
    }
)
NARROW = survey(3_000).select("age", "sex", "pay", "visits", "weight")


def fitted(frame, recording, spec=SPEC):
    types = {name: TYPES[name] for name in frame.columns}
    dataset = Dataset.of(Source.of(frame, types), Table.declared(types, spec))
    with pytest.MonkeyPatch.context() as patch:
        for name in ("measure", "select", "frequent"):
            patch.setattr(Curator, name, recording.listening_to(name))
        model = fit_model(
            Curator(dataset, Account("training", 1.0, 1e-8)), spec, rows=3_000, seed=0
        )
    return model_file.digest(dump(Model, model))


def with_row(**values):
    return pl.concat([pl.DataFrame([NARROW.row(0, named=True) | values], NARROW.schema), NARROW])


@pytest.mark.filterwarnings("error")
def test_one_more_row_changes_the_model_only_through_the_mechanisms(monkeypatch):
    monkeypatch.setattr("synthgate.model.calibrating._PILOT_ROWS", 5_000)
    first = Recording()
    digest, moved = fitted(NARROW, first), set()
    for odd in (
        {"age": 2**63 - 1, "pay": 1e308, "visits": 2**63 - 1, "weight": 1e308},
        {"pay": 500.0, "weight": 900.0},
        {"sex": "unseen", "pay": -np.inf, "visits": -1, "weight": None},
    ):
        again = Recording(first)
        assert fitted(with_row(**odd), again) == digest
        moved |= again.moved
    steps = ("linear, slopes", "linear, scores", "counts, scores", "sum by group, scores")
    assert {f"analysis {each}" for each in steps} <= moved


def test_the_replay_notices_a_sum_that_is_not_clipped(monkeypatch):
    monkeypatch.setattr("synthgate.model.calibrating._PILOT_ROWS", 5_000)
    monkeypatch.setattr(tails.Clipping, "lengths", lambda _, lengths: lengths)
    spec, first = load_spec(declaring(total="pay")), Recording()
    fitted(NARROW, first, spec)
    with pytest.raises(LeakError, match="analysis a, scores"):
        fitted(with_row(pay=500.0), Recording(first), spec)
