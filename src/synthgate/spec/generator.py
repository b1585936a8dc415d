"""`[generator]`: which model is fitted, and to what end."""

from typing import Literal

from synthgate.spec.section import ColumnName, NonNegative, Section


class GeneratorSpec(Section):
    kind: Literal["marginal", "autoregressive", "copula"] | None = None
    """Left out, it is `marginal` with differential privacy and `autoregressive` without."""
    target: ColumnName | None = None
    """A column whose relation to the others matters most."""
    divergence: Literal["kl", "js", "w1", "mmd"] | None = None
    """D in the objective D + λ·R. Left out, it is the generator's own default."""
    penalty: NonNegative = 1.0
    """λ in the objective D + λ·R."""
