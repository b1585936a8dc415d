"""`[reweight]`: remedies applied to the synthetic rows before they are judged."""

from typing import Annotated

from pydantic import Field

from synthgate.spec.rules import Names
from synthgate.spec.section import ColumnName, NonNegative, Section


class ReweightSpec(Section):
    columns: tuple[Names, ...] = ()
    """Columns or pairs to pull toward the training rows, or else their noisy measurements."""
    totals: dict[ColumnName, dict[str, NonNegative]] = {}
    """Per column, public counts or shares of its levels."""
    quantiles: tuple[ColumnName, ...] = ()
    """Ordered columns to map onto the quantiles of the training rows."""
    max_weight: Annotated[float, Field(gt=1)] = 10.0
    """The most that a row may weigh, as a multiple of the mean."""

    @property
    def names(self) -> list[str]:
        """Every column that a remedy is asked for."""
        return [*(name for group in self.columns for name in group), *self.totals, *self.quantiles]
