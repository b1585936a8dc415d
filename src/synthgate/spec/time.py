"""`[time]`: the event time column, the clock and the propagation path."""

from synthgate.spec.section import Section


class TimeSpec(Section):
    column: str | None = None
    """The column that makes the table a stream of events."""
