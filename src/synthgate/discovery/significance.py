"""How many standard deviations of noise a count needs to be taken for more than zero."""

CREDIBLE = 2.0
"""Enough where a mistake costs little, as when a bin gets values."""
CLEAR = 3.0
"""For one count that was asked on purpose. Noise passes it once in 700 times."""
EVIDENT = 3.5
"""For one of many counts, or where a mistake would invent a value."""
