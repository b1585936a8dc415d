"""`[evaluation]`: how the rows of the two tables are to be compared."""

from synthgate.spec.section import Section


class EvaluationSpec(Section):
    metrics: tuple[str, ...] | None = None
    strata: tuple[str, ...] = ()
    """Columns within each of whose levels the metrics are measured again."""
    weights: str | None = None
    """A column of row weights, in either table or both."""
    cluster: str | None = None
    """A column whose rows depend on each other when they share its value."""
    target: str | None = None
    """The column that `utility_gap` predicts."""
