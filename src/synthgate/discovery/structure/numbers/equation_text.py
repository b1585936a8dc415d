"""Writing equations in the language of rules, as a person would."""

import math
from collections.abc import Iterator, Mapping

from synthgate.data.types import MOMENTS, SECONDS_PER_DAY, ColumnType, Types
from synthgate.expressions.syntax import name_text

_DURATIONS = {"day": SECONDS_PER_DAY, "hour": 3600, "minute": 60, "second": 1}
_SHORT = 7
"""The most characters of a number that reads as round."""


def number_text(number: float) -> str:
    return f"{number + 0.0:.12g}"


def scaled_text(text: str, factor: float) -> str:
    """A term times a factor above zero, or divided by its inverse if that is shorter."""
    times, over = number_text(factor), number_text(1 / factor)
    if times == "1":
        return text
    # Dividing by 100 is exact where multiplying by 0.01 is not, which matters under `floor`.
    is_shorter = len(over) + 2 < len(times) or over.rstrip("0") == "1"
    return f"{text} / {over}" if is_shorter else f"{times} * {text}"


def sum_text(parts: list[tuple[float, str]]) -> str:
    """Terms with their signs, those that add first."""
    parts = sorted(parts, key=lambda part: part[0] < 0)
    text = " ".join(f"{'-' if sign < 0 else '+'} {term}" for sign, term in parts)
    return text.removeprefix("+ ") if parts[0][0] > 0 else "-" + text[2:]


def product_text(factor: float, powers: Mapping[str, float]) -> str:
    """factor · Π term^power."""

    def raised(term: str, power: float) -> str:
        exponent = number_text(power)
        return {"1": term, "0.5": f"sqrt({term})"}.get(exponent, f"{term} ^ {exponent}")

    above = " * ".join(raised(term, power) for term, power in powers.items() if power > 0)
    below = [raised(term, -power) for term, power in powers.items() if power < 0]
    return " / ".join([scaled_text(above, factor) if above else number_text(factor), *below])


def linear_rule(column: str, terms: Mapping[str, float], constant: float, types: Types) -> str:
    """column = Σ coefficient·term + constant, where each column is on its number line."""
    target, left = types[column], name_text(column)
    is_timed = target.dtype.is_temporal()
    slopes = {name: c * _seconds(target) / _seconds(types[name]) for name, c in terms.items()}
    parts = []
    if target.kind in MOMENTS:
        base = next((n for n, c in slopes.items() if _is_like(types[n], target, c, 1)), None)
        if base is None:
            left = f"{left} - {_epoch(target)}"
        else:
            parts.append((slopes.pop(base), name_text(base)))
    for text, slope, is_duration in _terms(slopes, types):
        size = abs(slope)
        if is_duration == is_timed:
            text = scaled_text(text, size)
        elif is_duration:
            text = (
                f"{text} / {over}"
                if (over := _duration(1 / size))
                else f"{size!r} * ({text} / 1 second)"
            )
        else:
            text = f"{text} * {_duration(size) or f'{size!r} * 1 second'}"
        parts.append((slope, text))
    if constant:
        size = abs(constant) * _seconds(target)
        timed = _duration(size) or f"{size!r} * 1 second"
        parts.append((constant, timed if is_timed else number_text(size)))
    return f"{left} = {sum_text(parts)}"


def _terms(slopes: dict[str, float], types: Types) -> Iterator[tuple[str, float, bool]]:
    """Numbers and durations. A moment counts from another with the opposite slope, or from 1970."""
    slopes = dict(sorted(slopes.items(), key=lambda item: item[1] < 0))
    while slopes:
        name = next(iter(slopes))
        slope, stored, text = slopes.pop(name), types[name], name_text(name)
        if stored.kind in MOMENTS:
            start = next(
                (n for n, c in slopes.items() if _is_like(types[n], stored, c, -slope)), None
            )
            text = f"({text} - {_epoch(stored) if start is None else name_text(start)})"
            slopes = {other: c for other, c in slopes.items() if other != start}
        yield text, slope, stored.dtype.is_temporal()


def _is_like(one: ColumnType, other: ColumnType, slope: float, wanted: float) -> bool:
    is_comparable = one.kind in MOMENTS and (one.kind == "time") == (other.kind == "time")
    return is_comparable and math.isclose(slope, wanted, rel_tol=1e-12)


def _seconds(stored: ColumnType) -> float:
    return SECONDS_PER_DAY if stored.kind == "date" else 1


def _epoch(stored: ColumnType) -> str:
    return "00:00" if stored.kind == "time" else "1970-01-01T00:00Z"


def _duration(seconds: float) -> str | None:
    """Such as `365.25 days`, if a round number of some unit will do."""
    for unit, length in _DURATIONS.items():
        count = number_text(seconds / length)
        if 1 <= float(count) < 1e6 and len(count) <= _SHORT:
            return f"{count} {unit}{'s' * (count != '1')}"
    return None
