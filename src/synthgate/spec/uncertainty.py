"""`[uncertainty]`: how far the real world may differ between scenarios, which gives `u_env`."""

from typing import Annotated

from pydantic import Field

from synthgate.spec.section import ColumnName, NonNegative, Section, Share


class UncertaintySpec(Section):
    scenario: dict[ColumnName, NonNegative] = {}
    """Per column, the standard deviation of its level between scenarios, in its own unit.

    That is days for dates, and seconds for timestamps, times and durations.
    """
    conditions: dict[ColumnName, dict[str, Annotated[float, Field(ge=0, le=0.5)]]] = {}
    """Per column and level, the standard deviation of that level's share of the rows."""
    correlation: Share = 1.0
    """The most that any two of these may be correlated. The default bounds every case."""
