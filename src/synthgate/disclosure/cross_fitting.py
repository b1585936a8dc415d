"""Settling the attacks where few rows were held out, by making every row a control once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
import polars as pl

from synthgate.disclosure.tolerances import ATTACKS, TOLERANCES
from synthgate.uncertainty.estimate import Estimate, Estimates

_MARGIN = NormalDist().inv_cdf(0.995) - NormalDist().inv_cdf(0.975)
"""Two looks are two chances of a wrong pass, so the first must pass at 99.5% to be the last."""


@dataclass(frozen=True)
class Refit:
    """Some training rows, and a table from the generator fitted to all the other real rows."""

    left_out: pl.DataFrame
    synthetic: pl.DataFrame


def needs_more_controls(risks: Estimates) -> bool:
    """Whether an attack is in doubt, and no test has found a leak or been unable to run."""
    for test, risk in risks.items():
        if risk.problem or risk.interval[0] > TOLERANCES[test] or risk.details.get("verbatim_rows"):
            return False
    return any(
        risk.interval[1] + _MARGIN * risk.u > TOLERANCES[test]
        for test, risk in risks.items()
        if test in ATTACKS
    )


def cross_fitted(
    risks: Estimates, refits: Sequence[Refit], assess: Callable[..., Estimates]
) -> dict[str, Estimate]:
    """The risks, with the attacks tried again. `assess` takes the training rows and `refits`.

    The refits must leave out each training row once. They have no say in the tests of copies, nor
    against a risk that the held-out rows alone show to be higher.
    """
    folds = np.repeat(np.arange(len(refits)), [each.left_out.height for each in refits])
    again = assess(
        pl.concat(each.left_out for each in refits),
        refits=[(folds == fold, each.synthetic) for fold, each in enumerate(refits)],
    )
    return {
        test: again[test]
        if test in ATTACKS and risk.interval[0] <= again[test].interval[1]
        else risk
        for test, risk in risks.items()
    }
