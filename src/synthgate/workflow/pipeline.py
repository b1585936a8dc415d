"""The steps that a release, `evaluate` and the dry run share: measuring a candidate.

The curator of the real rows decides how. With noise it is the private gate. Without, the metrics
are exact, and disclosure tests stand in for the guarantee.
"""

import logging
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import polars as pl

from synthgate.data.dataset import UNIT
from synthgate.disclosure.cross_fitting import Refit, cross_fitted, needs_more_controls
from synthgate.discovery.schema import uncompared_columns
from synthgate.gate.error_budgets import complete_budgets
from synthgate.gate.evidence import NO_COLUMN, Evidence, GateResults, Remeasure
from synthgate.gate.exact import exact_results, measure_exactly
from synthgate.gate.noisy import noisy_results, remeasurer
from synthgate.gate.panels import Panels, compared_panels, synthetic_panels
from synthgate.gate.redaction import redacted, shared_strata
from synthgate.gate.scopes import COUNT_COVERAGE, TOTAL_WEIGHT, scopes_of, strata_of
from synthgate.gate.series import series_results
from synthgate.gate.total_weight import total_weight
from synthgate.gate.whole_table import between_tables, to_population
from synthgate.limits import FEWEST_UNITS, sample_rows
from synthgate.metrics.request import Against, Request
from synthgate.metrics.rounding import rounded_like
from synthgate.metrics.support import coverage_by_count
from synthgate.model.model import Model
from synthgate.privacy.budget import SHARES
from synthgate.privacy.curator import Curator
from synthgate.privacy.weights import NoisyWeights, measure_weights, split_weights, weights_in
from synthgate.spec import Spec
from synthgate.spec.policy import GATED_METRICS
from synthgate.timing.time_base import TimeBase
from synthgate.uncertainty.estimate import Estimate, Estimates
from synthgate.uncertainty.weights import effective_size
from synthgate.workflow.candidate import Candidate

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Measurements:
    evidence: Evidence
    """For the contracts. A release adds what it spent."""
    metrics: Estimates = field(default_factory=dict)
    """For the steward alone: each exact metric, with its columns, pairs and strata."""
    panels: Panels | None = None

    def with_count(self, coverage: Estimate | None) -> "Measurements":
        """With the coverage by count, which has nothing to redact and no budget to complete."""
        evidence = self.evidence
        if coverage is None:
            skipped = {**evidence.skipped, COUNT_COVERAGE: NO_COLUMN}
            return replace(self, evidence=replace(evidence, skipped=skipped))
        own = {COUNT_COVERAGE: coverage}
        evidence = replace(evidence, metrics={**evidence.metrics, **own})
        shown = {**self.metrics, **own} if "covg" in self.metrics else self.metrics
        return replace(self, evidence=evidence, metrics=shown)

    def with_total(self, total: Estimate | None) -> "Measurements":
        return self if total is None else self.with_results(GateResults({TOTAL_WEIGHT: total}))

    def with_results(self, results: GateResults) -> "Measurements":
        metrics = {**self.evidence.metrics, **results.estimates}
        skipped = {**self.evidence.skipped, **results.skipped}
        return replace(self, evidence=replace(self.evidence, metrics=metrics, skipped=skipped))


@dataclass(frozen=True)
class Pipeline:
    """Curators must hold values of the candidate's types."""

    spec: Spec
    seed: int
    time_base: TimeBase | None
    is_release: bool = True
    """Whether the results will be published, and so may show nothing of the real rows."""
    metrics: Collection[str] = GATED_METRICS
    is_split: bool = False
    """Rows that were held out by independent coins need no blocks, even in a stream of events."""
    against: Against = "population"
    weights_rho: float = 0.0
    """For measuring survey weights with noise."""

    @property
    def request(self) -> Request:
        length = self.spec.evaluation.block_length or (1 if self.is_split else None)
        return Request(
            self.spec.overridden("evaluation", block_length=length), self.seed, self.against
        )

    def gate(
        self,
        candidate: Candidate,
        real: Curator,
        training: Curator | None = None,
        holdout: Curator | None = None,
        weights: NoisyWeights | None = None,
    ) -> GateResults:
        """The metrics alone. Those that need unseen rows take `training` and `holdout`."""
        scopes, synthetic = scopes_of(self.spec), candidate.modelled
        own = weights_in(synthetic, self.spec.evaluation.weights)
        if not synthetic.width or (real.is_private and own is not None and not own.any()):
            return GateResults()
        real = rounded_like(real, synthetic)
        if real.is_private:
            is_sample = synthetic.height < candidate.rows
            return noisy_results(
                real, synthetic, scopes, self.request, is_sample=is_sample, weights=weights
            )
        if all(frame.is_empty() for frame in real.open().frames()):
            return GateResults()
        measured = measure_exactly(
            real.open(),
            candidate.compared,
            candidate.table,
            self.request,
            self.metrics,
            (training.open(), holdout.open()) if training and holdout else None,
            candidate.single,
        )
        if self.against == "table" and candidate.sample.height == candidate.rows:
            rows_each = 1.0 if own is None else len(own) / effective_size(own)
            measured = {
                n: between_tables(e, rows_each) if n in GATED_METRICS else e
                for n, e in measured.items()
            }
        return exact_results(measured, scopes, self.spec)

    def evidence(self, candidate: Candidate | None, *, held_out: bool) -> Evidence:
        """What is known before any real row is read."""
        return Evidence(
            {},
            is_release=self.is_release,
            held_out=held_out,
            against=self.against,
            time_base=self.time_base,
            weights=candidate.weights if candidate else None,
            repeat_deviation=candidate.repeat_deviation if candidate else None,
            repeated_rows=candidate.repeated_rows if candidate else 0,
            formulas=candidate.formulas(self.spec) if candidate else {},
            violations=candidate.violations if candidate else {},
        )

    def measure(
        self,
        candidate: Candidate,
        real: Curator,
        training: Curator | None,
        holdout: Curator | None,
        refit: Callable[[], list[Refit]] | None = None,
    ) -> Measurements:
        """Everything that the contracts and the report need. Fidelity is judged against `real`.

        `refit` is called only if `holdout` is too small to settle the disclosure tests.
        """
        log.info("Measuring against the %s rows", "held-out" if real is holdout else "real")
        counting = SHARES.level_count * real.rho_left if real.is_private else 0.0
        weights = self._real_weights(candidate, real)
        # Rows that were held out of a series have lost their neighbours.
        series = self._series(candidate, training if training and real is holdout else real)
        results = self.gate(candidate, real.reserving(counting), training, holdout, weights)
        evidence = self.evidence(candidate, held_out=holdout is not None)
        evidence = replace(evidence, metrics=results.estimates, skipped=results.skipped)
        if not (results.estimates or results.measured):
            return Measurements(evidence)
        names = candidate.table.columns.keys() - uncompared_columns(candidate.table, self.spec)
        weighty, _ = split_weights(candidate.modelled, self.spec.evaluation.weights)
        compared = pl.DataFrame([each for each in weighty if each.name in names])
        rows = weights.rows if weights else results.rows
        counted = coverage_by_count(rounded_like(real, compared), compared, rows, candidate.single)
        # A holdout is only part of the survey, so its weights add up to another total.
        own = (weights, real) if self.against == "table" else (candidate.real_weights, training)
        total = total_weight(candidate.whole, *own, self.spec)
        if real.is_private:
            assert results.remeasure is not None
            evidence = self._completed(evidence, candidate, results.remeasure)
            found = Measurements(
                evidence, panels=synthetic_panels(candidate.modelled, self.spec.evaluation.weights)
            )
            return found.with_count(counted).with_total(total).with_results(series)
        assert training is not None
        found = self._with_exact_tests(
            evidence, results.measured, candidate, training, holdout, refit
        )
        return found.with_count(counted).with_total(total).with_results(series)

    def _series(self, candidate: Candidate, real: Curator) -> GateResults:
        left_out = {*candidate.table.placeholders, *uncompared_columns(candidate.table, self.spec)}
        names = real.types.keys() - (left_out - {self.spec.time.column})
        sample = pl.DataFrame([each for each in candidate.sample if each.name in names])
        rho = SHARES.next_row * real.rho_left
        return series_results(
            real, sample, candidate.whole, candidate.rows, self.spec, self.against, rho
        )

    def _real_weights(self, candidate: Candidate, real: Curator) -> NoisyWeights | None:
        """What the private gate knows of the weights of the rows that it judges against."""
        if not real.is_private or (column := self.spec.evaluation.weights) is None:
            return None
        if self.against == "table":
            return candidate.real_weights
        return measure_weights(real, column, self.weights_rho)

    def _with_exact_tests(
        self,
        evidence: Evidence,
        measured: Estimates,
        candidate: Candidate,
        training: Curator,
        holdout: Curator | None,
        refit: Callable[[], list[Refit]] | None,
    ) -> Measurements:
        # Numba takes a fifth of a second to load, which a private release need not wait for.
        from synthgate.disclosure.assess import assess_disclosure

        rng, limit = np.random.default_rng(self.seed), sample_rows(len(candidate.table.columns))
        train, train_rows = training.open().sample_and_count(limit, rng)
        held = holdout.open().sample(limit, rng) if holdout else None
        assess = partial(
            assess_disclosure,
            holdout=held,
            synthetic=candidate.whole(),
            seed=self.seed,
            spec=self.spec,
            # Only a release replaces them. In any other table they are whatever it holds.
            identifiers=candidate.table.placeholders if self.is_release else (),
            train_rows=train_rows,
        )
        risks = assess(train)
        is_whole = train.height == train_rows and candidate.sample.height == candidate.rows
        if refit and is_whole and needs_more_controls(risks) and (refits := refit()):
            risks = cross_fitted(risks, refits, assess)
        real, metrics = train if held is None else held, evidence.metrics
        left_out = {UNIT, *uncompared_columns(candidate.table, self.spec)}
        names = [name for name in candidate.sample.columns if name in {*real.columns} - left_out]
        if self.is_release:
            for name, estimate in {**metrics, **risks}.items():
                if estimate.problem is not None and holdout:
                    log.warning("%s has no valid interval: %s.", name, estimate.problem)
            strata = shared_strata(real, strata_of(self.spec))
            metrics, risks = (
                {
                    name: redacted(each, candidate.table.columns, strata)
                    for name, each in found.items()
                }
                for found in (metrics, risks)
            )
        # A release's budgets are published, so they are measured on public rows alone.
        weights = self.spec.evaluation.weights
        reference = candidate.modelled if self.is_release else _selected(real, [*names, weights])
        remeasure = remeasurer(reference, scopes_of(self.spec), self.request)
        shown = (
            candidate.modelled
            if self.is_release
            else _selected(candidate.sample, [*names, weights])
        )
        return Measurements(
            self._completed(
                replace(evidence, metrics=metrics, disclosure=risks), candidate, remeasure
            ),
            {}
            if self.is_release
            else self._with_budgets(measured, candidate, remeasure, candidate.model),
            compared_panels(
                real,
                shown,
                measured.get("tv"),
                least_units=FEWEST_UNITS * self.is_release,
                weights=weights,
            ),
        )

    def _completed(
        self, evidence: Evidence, candidate: Candidate, remeasure: Remeasure
    ) -> Evidence:
        complete = partial(self._with_budgets, candidate=candidate, remeasure=remeasure)
        if self.against == "population":
            return replace(evidence, metrics=complete(evidence.metrics, model=candidate.model))
        # The table that is judged is fixed, so what another fit might have given has no say in it.
        population = to_population(
            evidence.metrics, candidate.modelled, remeasure, self.spec, self.seed
        )
        return replace(
            evidence,
            metrics=complete(evidence.metrics, model=None),
            population=complete(population, model=candidate.model),
        )

    def _with_budgets(
        self, estimates: Estimates, candidate: Candidate, remeasure: Remeasure, model: Model | None
    ) -> dict[str, Estimate]:
        sampled = candidate.sample.height / candidate.rows
        return complete_budgets(
            estimates,
            candidate.sample,
            remeasure,
            spec=self.spec,
            seed=self.seed,
            against_itself=self.is_release,
            model=model,
            u_time=self.time_base.u_T_arr if self.time_base else None,
            repaired=round(candidate.counts.repaired * sampled),
            rejected=round(candidate.counts.rejected * sampled),
        )


def _selected(frame: pl.DataFrame, names: list[str | None]) -> pl.DataFrame:
    return frame.select(name for name in names if name in frame.columns)
