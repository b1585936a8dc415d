"""`[uncertainty]`: declared sources of uncertainty."""

from synthgate.spec.section import NonNegative, Section


class UncertaintySpec(Section):
    scenario: dict[str, NonNegative] = {}
    """Per column, the standard deviation of its level between scenarios, in its own unit."""
