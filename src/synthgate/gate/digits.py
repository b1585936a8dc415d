"""Numbers for people to read: short, but never so short that one seems to be at its limit."""

import math

_DIGITS, _TYPED_DIGITS, _ALL_DIGITS = 3, 15, 17


def number(value: float | None, digits: int = _DIGITS) -> str:
    if value is None or math.isnan(value):
        return "–"
    if math.isinf(value):
        return "∞" if value > 0 else "−∞"
    text = f"{value:.{digits}g}"
    if not 1_000 <= abs(float(text)) < 1e12:
        return text
    decimals = digits - len(f"{abs(value):.0f}")
    return f"{value:,.{decimals}f}".rstrip("0").rstrip(".") if decimals > 0 else f"{value:,.0f}"


def in_full(limit: float | None) -> str:
    """A limit as it was typed."""
    return number(limit, _TYPED_DIGITS)


def beside(value: float, *limits: float | None, digits: int = _DIGITS) -> str:
    """With enough digits to be read as on the same side of each limit as it is."""
    if not math.isfinite(value):
        return number(value)
    known = [limit for limit in limits if limit is not None]
    for more in range(digits, _ALL_DIGITS):
        text = number(value, more)
        read = float(text.replace(",", ""))
        if all((read < x, read > x) == (value < x, value > x) for x in known):
            return text
    return number(value, _ALL_DIGITS)


def to_scale(value: float | None, scale: float | None) -> str:
    """Down to the second digit of `scale`, so that a difference of that size shows."""
    if not (value and scale and math.isfinite(value) and math.isfinite(scale)):
        return number(value)
    places = math.floor(math.log10(abs(value))) - math.floor(math.log10(scale))
    return number(value, min(max(places + 2, _DIGITS), _TYPED_DIGITS))


def apart(value: float, limit: float) -> tuple[str, str]:
    """A value and a limit that was worked out, each with the digits to tell it from the other."""
    digits = range(_DIGITS, _ALL_DIGITS + 1)
    texts = [(number(value, more), number(limit, more)) for more in digits]
    return next((pair for pair in texts if pair[0] != pair[1]), texts[0])


def span(interval: tuple[float, float], *limits: float | None) -> str:
    """An interval. One whose ends read alike is one number."""
    return " to ".join(dict.fromkeys(beside(end, *limits) for end in interval))
