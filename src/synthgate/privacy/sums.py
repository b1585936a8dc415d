"""Adding up budgets without the error of binary fractions."""

from collections.abc import Iterable
from fractions import Fraction


def exact_sum(terms: Iterable[tuple[float, int]]) -> float:
    """The sum of each number times its count, with one rounding at the end."""
    return float(sum((as_decimal(number) * count for number, count in terms), Fraction()))


def as_decimal(number: float) -> Fraction:
    """The decimal that the user wrote, so that a hundred spends of 0.1 are exactly 10."""
    return Fraction(repr(float(number)))
