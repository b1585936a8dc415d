"""The real table's answer under differential privacy: Newton steps from a synthetic table's.

The synthetic rows are public. They give a starting point, and the coordinates in which each real
row's score is its pull on the answer in standard errors. The noisy sum of those pulls is one step.
The last step is drawn many times, with its noise, what its clipping cut, and the doubt about its
slope. Where a person's rows are kept together, the sum of their pulls stands in for a row's.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from synthgate.analyses.design import Design
from synthgate.analyses.estimators import Estimator, Regression, Rows
from synthgate.analyses.exact import errors_of, fit_exactly, unit_sums, whitening
from synthgate.analyses.extremes import winsorised
from synthgate.analyses.measurement import UNKNOWN, Measurement, RealFit, centre_of
from synthgate.analyses.noisy_sums import (
    NoisySum,
    joint_squares,
    noisy_products,
    noisy_sums,
    shortened,
)
from synthgate.analyses.tails import DRAWS, lengths_of
from synthgate.data.source import Source
from synthgate.data.types import Floats
from synthgate.privacy.budget import SHARES
from synthgate.privacy.curator import Curator

# These were tuned on the settings of benchmarks/analyses.py that are not marked fresh.
_MISTAKES = 50
_MOST_EARLY_STEPS, _FAR = 3, 8.0
"""Another early step follows one that is so many times its noise, or bends by more than that."""
_USUAL_MISMATCH = 0.1
"""Of an entry of the real rows' curvature, in coordinates where the synthetic rows' is I."""
_SHARED_CUT = 0.7
"""What the clipping cuts of the real curvature, on average, for each 1 of the synthetic."""
_DOUBT_IN_ERRORS = 0.05
_BENDING_ROWS, _BENDING_STEPS, _DAMPING = 2_000, 6, 0.7
_AMPLE = 400
"""Effective rows for each σ and parameter, at half of which an even split is enough."""
_CENTRING_STEPS = 6
_GROWING = 0.08
"""Under separation, the last correction is 0.11 of the step."""
_LOST = "it is lost in the privacy noise"


@dataclass(frozen=True)
class _Point:
    """Where one group's search stands, and the matrix that whitens its scores there."""

    parameters: Floats
    white: Floats


class _Search:
    def __init__(
        self,
        design: Design,
        curator: Curator,
        synthetic: pl.DataFrame,
        rows: float,
        rng: np.random.Generator,
        overlap: int,
    ) -> None:
        self.overlap = overlap
        self.design, self.estimator, self.curator, self.rng = design, design.estimator, curator, rng
        self.rows, self.scale = rows, rows / synthetic.height
        self.name = f"analysis {design.question.analysis.name}".strip()
        self.name += " by group" * (design.question.groups is not None)
        source = Source.of(synthetic, {})
        self.starts = fit_exactly(design, source, is_strict=False)
        # A model's most extreme rows are mostly its mistakes, so the start leaves them little say.
        calmer = winsorised(design, self.starts, source, math.ceil(_MISTAKES / self.scale))
        self.starts = self.starts if isinstance(calmer[0], str) else calmer
        self.synthetic = dict(enumerate(design.split(synthetic)))
        self.points: dict[int, _Point] = {}
        for group, fit in enumerate(self.starts):
            if not isinstance(fit, str):
                self._move(group, fit.parameters)
        identity = np.eye(self.estimator.size)
        self.slopes = dict.fromkeys(
            self.points, np.broadcast_to(identity, (DRAWS, *identity.shape))
        )
        """[draw, parameter, parameter]: the real rows' curvature, once whitened."""

    def run(self, rho: float) -> Measurement:
        left, fits = rho, {}
        if self.points and not self.estimator.is_total:
            self._measure_slopes(SHARES.curvature * rho)
            left -= SHARES.curvature * rho
            for _ in range(_MOST_EARLY_STEPS):
                left -= SHARES.early_step * rho
                if not self._step(SHARES.early_step * rho):
                    break
        if self.points:
            variances = self._residual_variances(SHARES.residuals * rho)
            left -= SHARES.residuals * rho * (variances is not None)
            for group, found in self._sums(
                "scores", left, is_near=not self.estimator.is_total
            ).items():
                if variances is None or group in variances:
                    fits[group] = self._fit(group, found, variances[group] if variances else 1.0)
        reasons = [
            f"on the model's rows, {each}" if isinstance(each, str) else _LOST
            for each in self.starts
        ]
        found_fits = tuple(fits.get(group, why) for group, why in enumerate(reasons))
        return Measurement(self.design.question, found_fits)

    def _move(self, group: int, parameters: Floats) -> None:
        """It stays where it is if the synthetic rows have no curvature there."""
        estimator = self.estimator
        curvature = estimator.curvature(estimator.slopes(self.synthetic[group], parameters))
        white = np.eye(1) if estimator.is_total else whitening(curvature * self.scale)
        if white is not None:
            self.points[group] = _Point(parameters, white)

    def _synthetic(self, kind: str) -> list[Floats]:
        return [
            _vector(self.estimator, kind, self.synthetic[g], at) for g, at in self.points.items()
        ]

    def _sums(self, kind: str, rho: float, *, is_near: bool = False) -> dict[int, NoisySum]:
        """`is_near` says that the real rows' sum is about 0."""
        synthetic = self._synthetic(kind)
        sums = noisy_sums(
            self.curator,
            partial(_vectors, self.design, kind, dict(self.points)),
            [_centred(each, self.rng) for each in synthetic] if is_near else synthetic,
            scale=self.scale,
            rho=rho,
            purpose=f"{self.name}, {kind}",
            rng=self.rng,
            may_turn=self.estimator.is_model_based,
            overlap=self.overlap,
        )
        return {group: each for group, each in zip(self.points, sums, strict=True) if each}

    def _measure_slopes(self, rho: float) -> None:
        units = [self.synthetic[group].units for group in self.points]
        synthetic = list(zip(self._synthetic("slopes"), units, strict=True))
        noise, purpose = self.curator.sigma(math.sqrt(self.overlap), rho), f"{self.name}, slopes"
        bounds = [_bound(*each, self.scale, noise) for each in synthetic]
        vectors = partial(_slopes, self.design, dict(self.points))
        measured = noisy_products(self.curator, vectors, bounds, self.overlap, rho, purpose)
        for group, own, bound, (real, sigma) in zip(
            self.points, synthetic, bounds, measured, strict=True
        ):
            kept = self.estimator.curvature(shortened(*own, bound)) * self.scale
            self.slopes[group] = self._possible_slopes(real, sigma, kept)

    def _possible_slopes(self, real: Floats, sigma: float, kept: Floats) -> Floats:
        """From the real and the synthetic rows' clipped curvature. Unclipped, the second is I."""
        size = len(kept)
        mask = np.eye(size) if self.estimator.is_diagonal else np.ones((size, size))
        gap = (_symmetric(real) - kept) * mask
        # Noise alone gives eigenvalues up to σ·√(2·size), by Wigner's semicircle law.
        is_usual = np.abs(np.linalg.eigvalsh(gap)).max() < sigma * (math.sqrt(2 * size) + 1)
        trust = _USUAL_MISMATCH**2 / (_USUAL_MISMATCH**2 + sigma**2) if is_usual else 1.0
        noise = self.rng.normal(0, sigma * math.sqrt(trust), (DRAWS, size, size))
        cut = np.eye(size) - kept
        level = max(1 + trust * np.trace(gap) / np.trace(kept), 0.1)
        cuts = cut * level * self.rng.exponential(_SHARED_CUT, (DRAWS, 1, 1))
        values, axes = np.linalg.eigh(kept + trust * gap + _symmetric(noise) * mask + cuts)
        return np.asarray((axes * values.clip(0.01)[:, None]) @ axes.swapaxes(1, 2))

    def _step(self, rho: float) -> bool:
        """Move each group by what stands out from the noise. Gives whether any went far."""
        went_far = False
        for group, found in self._sums("scores", rho).items():
            pull, point = np.median(found.draws, axis=0), self.points[group]
            doubt = float(((found.draws - pull) ** 2).sum(axis=1).clip(1e-300).mean())
            # James and Stein's estimator.
            pull *= 1 - doubt / max(float(pull @ pull), doubt)
            step = np.linalg.solve(self.slopes[group].mean(axis=0), pull)
            (bent,), _ = self._bent(group, step[None])
            went_far |= bool(max(pull @ pull / _FAR**2, (bent - step) @ (bent - step)) > doubt)
            self._move(group, point.parameters + bent @ point.white)
        return went_far

    def _bent(self, group: int, steps: Floats) -> tuple[Floats, Floats]:
        """Whitened steps corrected for how the synthetic scores bend, and the last correction."""
        estimator, point, rows = self.estimator, self.points[group], self.synthetic[group]
        if estimator.is_linear or not isinstance(estimator, Regression):
            return steps, 0 * steps
        # Rows are drawn by their leverage, so that a few stand for all.
        leverages = lengths_of(_vector(estimator, "slopes", rows, point)) ** 2
        chosen = self.rng.choice(len(rows), _BENDING_ROWS, p=leverages / leverages.sum())
        rows = rows.take(chosen)
        x, link = rows.x @ point.white.T, rows.x @ point.parameters + rows.offset
        mean, weighted = estimator.mean(link), x * (rows.weights / leverages[chosen])[:, None]
        curvature = (weighted * estimator.variance(mean)[:, None]).T @ x
        project, bent = weighted @ np.linalg.pinv(curvature), steps.copy()
        wanted, most = steps @ curvature @ np.linalg.pinv(curvature), np.abs(steps).max()
        for _ in range(_BENDING_STEPS):
            moved = estimator.mean(link + bent @ x.T)
            steepness = (estimator.variance(moved) / estimator.variance(mean)).mean(axis=1)
            change = ((moved - mean) @ project - wanted) / steepness.clip(1)[:, None]
            change = _DAMPING * change.clip(-most, most)
            bent -= change
        return bent, change

    def _residual_variances(self, rho: float) -> dict[int, Floats] | None:
        if not (self.estimator.is_linear and self.estimator.is_model_based):
            return None
        return {
            group: (found.draws[:, 0] / max(found.tail.rows, 1)).clip(0)[:, None, None]
            for group, found in self._sums("residuals", rho).items()
        }

    def _fit(self, group: int, found: NoisySum, variance: Floats | float) -> RealFit:
        estimator, point = self.estimator, self.points[group]
        inverse = np.linalg.inv(self.slopes[group])
        steps = (inverse @ found.draws[..., None])[..., 0]
        (bent, last), robust = self._bent(group, steps), inverse @ found.tail.squares @ inverse
        parameters = steps if estimator.is_total else point.parameters + bent @ point.white
        if estimator.is_total and not self.design.question.is_clustered:
            robust = robust - parameters[..., None] ** 2 / self.rows
        gradient = estimator.gradient(np.median(parameters, axis=0)) @ point.white.T
        errors = errors_of(gradient, inverse * variance if estimator.is_model_based else robust)
        errors = errors * self.rng.lognormal(0, _DOUBT_IN_ERRORS, errors.shape)
        # A step that goes on growing has no end: the outcome is separated.
        plain, growth = np.abs(steps @ gradient.T), np.abs(last @ gradient.T)
        growth *= np.abs(bent @ gradient.T) > plain
        is_endless = (growth > _GROWING * np.maximum(plain, errors)).any(axis=1, keepdims=True)
        estimates = np.where(is_endless, UNKNOWN, estimator.estimates(parameters))
        # A unit's rows could all say the same.
        spread = np.median(errors_of(gradient, robust), axis=0) * math.sqrt(self.curator.max_rows)
        estimates, errors, spread = map(_finite, (estimates, errors, spread))
        return RealFit(centre_of(parameters, errors), estimates, errors, spread)


def measure_privately(
    design: Design,
    curator: Curator,
    synthetic: pl.DataFrame,
    *,
    rows: float,
    rho: float,
    rng: np.random.Generator,
    has_one_group_each: bool = False,
) -> Measurement:
    """`synthetic` holds rows of a private model, and `rows` is the noisy count of the real ones.

    A person whose rows are kept together may be in every group, unless that is known not to be so.
    """
    overlap = 1
    if design.question.is_clustered:
        curator, overlap = (
            curator.by_unit(),
            1 if has_one_group_each else len(design.question.labels),
        )
    return _Search(design, curator, synthetic, rows, rng, overlap).run(rho)


def share_for_all_rows(design: Design, synthetic: pl.DataFrame, rows: float, noise: float) -> float:
    """Of an analysis with groups. That of all rows must settle, so it takes more where few count.

    `noise` is the σ of a count at half of the analysis's budget.
    """
    (fit,) = fit_exactly(design, Source.of(synthetic, {}), is_strict=False)
    if isinstance(fit, str):
        return 0.5
    (own,) = design.split(synthetic)
    lengths = lengths_of(
        _vector(design.estimator, "scores", own, _Point(fit.parameters, fit.white))
    )
    effective = lengths.sum() ** 2 / (lengths @ lengths or 1) * rows / synthetic.height
    return float(np.clip(1 - effective / (noise * design.estimator.size) / _AMPLE, 0.5, 0.85))


def _vector(estimator: Estimator, kind: str, rows: Rows, point: _Point) -> Floats:
    with np.errstate(all="ignore"):
        values = getattr(estimator, kind)(rows, point.parameters)
        if kind == "residuals":
            return np.asarray(values[:, None] ** 2)
        return unit_sums(values @ point.white.T, rows.units if kind == "scores" else None)


def _vectors(
    design: Design, kind: str, points: dict[int, _Point], frame: pl.DataFrame
) -> Sequence[Floats]:
    groups = design.split(frame)
    return [_vector(design.estimator, kind, groups[group], at) for group, at in points.items()]


def _slopes(
    design: Design, points: dict[int, _Point], frame: pl.DataFrame
) -> Sequence[tuple[Floats, np.ndarray | None]]:
    groups, estimator = design.split(frame), design.estimator
    return [
        (_vector(estimator, "slopes", groups[g], at), groups[g].units) for g, at in points.items()
    ]


def _centred(scores: Floats, rng: np.random.Generator) -> Floats:
    """Synthetic scores drawn again with a mean of 0, which takes out most of the model's lean.

    The chances are logistic in the scores, and found by Newton's method.
    """
    slopes, chances = np.zeros(scores.shape[1]), np.full(len(scores), 0.5)
    for _ in range(_CENTRING_STEPS):
        curvature = (scores * (chances * (1 - chances) + 0.01)[:, None]).T @ scores
        if not np.isfinite(curvature).all():
            return scores
        slopes -= np.linalg.lstsq(curvature, chances @ scores)[0]
        chances = 1 / (1 + np.exp(-(scores @ slopes).clip(-30, 30)))
    places = np.arange(len(scores)) + rng.random()
    return scores[
        np.searchsorted(chances.cumsum() / chances.mean(), places).clip(max=len(scores) - 1)
    ]


def _bound(vectors: Floats, units: np.ndarray | None, scale: float, noise: float) -> float:
    """The length that leaves the least error in Σ v vᵀ, if half of what it cuts is wrong."""
    squares, by_unit = joint_squares(vectors, units), unit_sums(lengths_of(vectors) ** 2, units)
    choices = np.quantile(by_unit[by_unit > 0], 1 - 0.5 ** np.arange(1, 14), method="higher")

    def error(choice: float) -> float:
        own = squares > choice
        cut = vectors[own] * np.sqrt(1 - choice / squares[own])[:, None]
        return math.hypot(noise * choice, scale * np.linalg.eigvalsh(cut.T @ cut)[-1] / 2)

    return math.sqrt(min(choices, key=error))


def _symmetric(matrices: Floats) -> Floats:
    return np.asarray((matrices + matrices.swapaxes(-1, -2)) / 2)


def _finite(values: Floats) -> Floats:
    return np.asarray(np.nan_to_num(values, nan=UNKNOWN).clip(-UNKNOWN, UNKNOWN))
