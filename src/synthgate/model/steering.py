"""What a model's rows must do to give the answers that were measured."""

import numpy as np
import polars as pl

from synthgate.analyses.design import Design
from synthgate.analyses.exact import whitening
from synthgate.analyses.measurement import Measurement, RealFit
from synthgate.data.types import Types
from synthgate.reweighting.calibration import FIRM, Scores, Targets

# Round numbers, not tuned.
_INTERCEPT_SLACK = 0.01
"""Where analyses disagree on an outcome's level, a regression's intercept gives way first."""
_GROUP_SLACK = 0.002
"""Where the noise is one standard error."""
_PRECISION = 0.15
"""To which a table is balanced, in standard errors."""


def steering(
    measurement: Measurement, types: Types, pilot: pl.DataFrame, rows: float
) -> tuple[Scores, Targets] | None:
    """The scores at the real parameters must add up to 0, or for a total to that total."""
    fits = {g: each for g, each in enumerate(measurement.fits) if isinstance(each, RealFit)}
    if not fits:
        return None
    design = Design(measurement.question, types)
    estimator, groups = design.estimator, design.split(pilot)
    whitenings, means, slack = {}, [], []
    for group, fit in fits.items():
        # Only the first whitened score changes with the intercept, since the matrix is triangular.
        curvature = estimator.curvature(estimator.slopes(groups[group], fit.parameters))
        white = np.eye(1) if estimator.is_total else whitening(curvature)
        if white is None:
            continue
        scores = estimator.scores(groups[group], fit.parameters) @ white.T
        sizes = np.sqrt((scores**2).sum(axis=0) / pilot.height)
        whitenings[group] = white / np.where(sizes > 0, sizes, 1.0)[:, None]
        means.append(whitenings[group] @ fit.parameters / rows * estimator.is_total)
        noise = _noise(fit) if measurement.question.groups else 0.0
        slack.append(np.full(estimator.size, FIRM + _GROUP_SLACK * noise**4))
        slack[-1][0] += _INTERCEPT_SLACK * (design.terms[0] == "intercept")
    if not whitenings:
        return None
    parameters = np.array([fits[group].parameters for group in whitenings])
    found = Scores(design.question, (*whitenings,), parameters, np.array([*whitenings.values()]))
    wanted = np.concatenate(means)
    return found, Targets(wanted, np.concatenate(slack), np.full(len(wanted), _PRECISION))


def _noise(fit: RealFit) -> float:
    """In the smaller standard errors that the draws have: a guess at far rows swells the rest."""
    low, high = np.quantile(fit.estimates, [0.05, 0.95], axis=0)
    with np.errstate(all="ignore"):
        ratios = np.nan_to_num((high - low) / 3.3 / np.quantile(fit.errors, 0.1, axis=0))
    return float(ratios.clip(max=10).mean())
