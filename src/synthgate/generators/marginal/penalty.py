"""The term λ·R of the objective: moving the model away from rows that break a rule."""

import numpy as np

from synthgate.codec.contingency import count
from synthgate.codec.table import Codec
from synthgate.generators.interface import Broken
from synthgate.generators.marginal.field import MarkovField
from synthgate.generators.marginal.marginals import fit_to

_DRAWS = 20_000


def broken_share(
    codec: Codec, field: MarkovField, broken: Broken, rng: np.random.Generator
) -> float:
    return float(broken(codec.decode(field.draw(_DRAWS, rng), rng)).mean())


def apply_penalty(
    codec: Codec, field: MarkovField, broken: Broken, penalty: float, rng: np.random.Generator
) -> MarkovField:
    """The field with the marginals of q ∝ p·exp(-λ·broken), which minimises KL(q ‖ p) + λ·R(q)."""
    codes = field.draw(_DRAWS, rng)
    offenders = codes[:, broken(codec.decode(codes, rng))]
    if not (penalty and 0 < offenders.shape[1] < _DRAWS):
        return field
    overall = offenders.shape[1] / _DRAWS
    targets = {}
    for scope in field.factors:
        # One more row at the overall rate keeps a cell that was never drawn as it is.
        rate = (count(offenders, scope, field.sizes) + overall) / (
            count(codes, scope, field.sizes) + 1
        )
        shares = field.marginal(scope) * (1 + rate * np.expm1(-penalty))
        targets[scope] = shares / shares.sum()
    return fit_to(field, targets)
