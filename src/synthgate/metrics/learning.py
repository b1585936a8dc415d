"""What boosted trees make of two tables: telling them apart, and learning from one of them.

Models learn from half of the batches and are scored on the rest. The intervals are for those fitted
models' scores on the populations.
"""

import logging
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from synthgate.data.binning import Binning, Levels
from synthgate.data.magnitudes import mean_and_spread
from synthgate.data.types import Floats, to_numbers
from synthgate.metrics.batches import BatchedRows
from synthgate.metrics.comparison import Comparison, Side
from synthgate.metrics.precision import SHARE, Precision, not_applicable, standard_error
from synthgate.uncertainty.estimate import Estimate

log = logging.getLogger(__name__)

LEARNING_ROWS = 40_000
_CLASSES = 10
_MODEL = "scikit-learn's histogram gradient boosting, 100 rounds"


def detection(tables: Comparison) -> Estimate:
    """The AUC of a real-or-synthetic classifier, with the variance of DeLong and others (1988)."""
    binnings, rng = tables.reference.binnings, tables.request.rng("detection")
    describe = partial(_features, binnings)
    rows = min(tables.real.frame.height, tables.syn.frame.height, LEARNING_ROWS // 2)
    (real, real_test), (syn, syn_test) = (
        side.described(side.rows.at_most(rows, rng), describe).halves()
        for side in (tables.real, tables.syn)
    )
    precision = Precision.of(real_test.mass, syn_test.mass)
    if not precision.is_enough:
        return precision.too_few(np.nan)
    both = BatchedRows(
        np.concatenate([real.values, syn.values]),
        np.concatenate([real.batch, syn.batch]),
        np.concatenate([real.shares, syn.shares]),
    )
    labels = np.repeat([0, 1], [len(real), len(syn)])
    predict = _Trees(both, labels, 2, list(binnings.values()), tables.request.seed).predict
    x, y = (test.holding(predict(test.values)[:, 1]) for test in (real_test, syn_test))
    real_places, syn_places = 1 - _share_below(x.values, y), _share_below(y.values, x)
    deviations = x.mass.deviations(x.totals(real_places)) + y.mass.deviations(y.totals(syn_places))
    details = {"model": _MODEL, "rows_used": [rows, rows]}
    auc = float(y.shares @ syn_places)
    return _around(auc, deviations, precision, precision.unseen / 2, domain=SHARE, details=details)


def utility_gap(tables: Comparison) -> Estimate:
    """How much more of the target's variance a model leaves if it learns from synthetic rows.

    The loss is squared error, which for levels is the Brier score, so it is always finite.
    """
    names, rng = list(tables.types), tables.request.rng("utility_gap")
    if len(names) < 2:
        return not_applicable("one column leaves nothing to predict it from")
    target = tables.request.spec.evaluation.target
    if target is None:
        target = names[-1]
        log.warning("utility_gap predicts the last column, %r; set a target to choose.", target)
    binnings = {
        name: binning for name, binning in tables.reference.binnings.items() if name != target
    }
    outcome = tables.reference.binning(target, 2, _CLASSES)
    describe = partial(_features, binnings | {target: outcome})

    def known(side: Side) -> BatchedRows:
        rows = side.described(side.rows.at_most(LEARNING_ROWS, rng), describe)
        return rows.take(np.isfinite(rows.values[:, -1]))

    real, syn = known(tables.real), known(tables.syn)
    if tables.holdout is None:
        real, test = real.halves()
        syn = syn.at_most(len(real), rng)
    else:
        test = known(tables.holdout)
    details: dict[str, Any] = {
        "target": target,
        "model": _MODEL,
        "loss": "squared error over the target's variance",
    }
    precision = Precision.of(test.mass)
    if not (len(real) and len(syn)):
        return Estimate.invalid(
            f"a table has no value of {target!r} to learn from", details=details
        )
    if not precision.is_enough:
        return precision.too_few(np.nan, details=details)

    classes = outcome.size if isinstance(outcome, Levels) else None
    if classes is None:
        # Trees sum their gradients in single precision.
        mean, spread = mean_and_spread(real.values[:, -1])
        for rows in (real, syn, test):
            rows.values[:, -1] = (rows.values[:, -1] - mean) / (spread or 1)
    truth = test.values[:, -1:] if classes is None else test.values[:, -1:] == np.arange(classes)
    variance = float(test.shares @ ((truth - test.shares @ truth) ** 2).sum(axis=1))
    losses = []
    for rows in (real, syn):
        inputs, outputs = rows.holding(rows.values[:, :-1]), rows.values[:, -1]
        trees = _Trees(inputs, outputs, classes, list(binnings.values()), tables.request.seed)
        errors = ((trees.predict(test.values[:, :-1]) - truth) ** 2).sum(axis=1)
        losses.append(errors / variance if np.ptp(test.values[:, -1]) else errors)
    real_loss, syn_loss = (float(test.shares @ loss) for loss in losses)
    details |= {
        "real_loss": real_loss,
        "synthetic_loss": syn_loss,
        "rows_used": [len(real), len(syn)],
    }
    deviations = test.mass.deviations(test.totals(losses[1] - losses[0]))
    unbounded = (-np.inf, np.inf)
    return _around(
        syn_loss - real_loss, deviations, precision, 0, domain=unbounded, details=details
    )


class _Trees:
    """A fitted model of numbers, or of the probabilities of `classes` codes."""

    def __init__(
        self,
        rows: BatchedRows,
        outputs: Any,
        classes: int | None,
        columns: list[Binning],
        seed: int,
    ) -> None:
        from sklearn.dummy import DummyClassifier, DummyRegressor
        from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

        self._classes = classes
        self._filled = np.asarray(~np.isnan(rows.values).all(axis=0))
        if not self._filled.any() or not np.ptp(outputs):
            self._filled[:] = True
            self._model = DummyRegressor() if classes is None else DummyClassifier()
        else:
            kind = HistGradientBoostingClassifier if classes else HistGradientBoostingRegressor
            is_text = np.array([isinstance(column, Levels) for column in columns])[self._filled]
            self._model = kind(
                categorical_features=is_text, early_stopping=False, random_state=seed % 2**32
            )
        even = rows.weights is None or not np.ptp(rows.weights)
        weights = None if even else rows.shares * len(rows)
        self._model.fit(rows.values[:, self._filled], outputs, sample_weight=weights)

    def predict(self, values: Floats) -> Floats:
        values = values[:, self._filled]
        if self._classes is None:
            return np.asarray(self._model.predict(values))[:, None]
        chances = np.zeros((len(values), self._classes))
        chances[:, self._model.classes_.astype(np.intp)] = self._model.predict_proba(values)
        return chances


def _features(binnings: dict[str, Binning], frame: pl.DataFrame) -> Floats:
    columns = [
        binning.codes(frame[name])
        if isinstance(binning, Levels)
        else to_numbers(frame[name]).clip(-1e300, 1e300)
        for name, binning in binnings.items()
    ]
    return np.array(columns, dtype=np.float64).T


def _share_below(scores: Floats, others: BatchedRows) -> Floats:
    """The weighted share of `others` below each score, with ties as halves."""
    ordered = others.in_order()
    below = np.concatenate([[0], np.cumsum(ordered.shares)])
    left, right = (np.searchsorted(ordered.values, scores, side) for side in ("left", "right"))
    shares: Floats = (below[left] + below[right]) / 2
    return shares


def _around(
    mean: float, deviations: Floats, precision: Precision, floor: float, **rest: Any
) -> Estimate:
    low = mean - precision.margin(-deviations, floor)
    high = mean + precision.margin(deviations, floor)
    error = float(np.hypot(standard_error(deviations), floor / precision.k))
    return precision.estimate(low, high, raw=mean, error=error, **rest)
