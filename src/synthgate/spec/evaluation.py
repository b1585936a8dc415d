"""`[evaluation]`: how the rows of the two tables are to be compared."""

from typing import Annotated, Literal

from pydantic import Field

from synthgate.spec.section import ColumnName, Positive, Section

Count = Annotated[int, Field(ge=1)]
Cost = Literal["euclidean", "l1"]


class EvaluationSpec(Section):
    metrics: tuple[str, ...] | None = None
    strata: tuple[ColumnName, ...] = ()
    """Columns within each of whose levels the metrics are measured again."""
    weights: ColumnName | None = None
    """A column of row weights, in either table or both."""
    cluster: ColumnName | None = None
    """A column whose rows depend on each other when they share its value."""
    block_length: Count | Literal["auto"] | None = None
    """How many rows in a row depend on each other. With a time column, the default is `auto`."""
    target: ColumnName | None = None
    """The column that `utility_gap` predicts."""
    bins: Annotated[int, Field(ge=2, le=1_000)] = 20
    """The quantile bins of an ordered column that declares no cut points."""
    bandwidth: Positive | None = None
    bandwidth_scale: Positive = 1.0
    """Without `bandwidth`, the kernel's is this multiple of the median distance."""
    cost: Cost = "euclidean"
    max_iterations: Count = 10_000_000
    """Where exact transport gives up."""
    backbone: str = "facebook/dinov2-small"
    """The Hugging Face model, by name or folder, that turns images into features."""
