"""One estimate of a declared analysis, laid out along an axis of its own."""

import math
from dataclasses import dataclass

from synthgate.analyses.results import Answer, Interval
from synthgate.gate.digits import apart, to_scale

_Z = 1.96
_MARGIN = 0.04


@dataclass(frozen=True)
class Drawn:
    answer: Answer

    def text(self, value: float | None) -> str:
        return to_scale(value, self.answer.allowed or self.answer.synthetic_se)

    def span(self, interval: Interval | None) -> str:
        return " to ".join(map(self.text, interval)) if interval else "–"

    @property
    def synthetic_interval(self) -> Interval | None:
        """The 95% interval that the recipient's software would print."""
        return _around(self.answer.synthetic, _Z * (self.answer.synthetic_se or math.nan))

    @property
    def difference(self) -> str | None:
        """How far apart the two are, beside how far they may be."""
        real, synthetic, allowed = self.answer.real, self.answer.synthetic, self.answer.allowed
        if real is None or synthetic is None or allowed is None:
            return None
        return "{} apart; {} allowed".format(*apart(abs(real - synthetic), allowed))

    @property
    def marks(self) -> dict[str, tuple[float, float]]:
        """Where each mark starts and how wide it is, as percentages of the axis."""
        answer = self.answer
        spans = {
            "allowed": _around(answer.real, answer.allowed),
            "real whisker": answer.population_interval,
            "real noise": answer.real_interval,
            "real point": _around(answer.real, 0.0),
            "synthetic whisker": self.synthetic_interval,
            "synthetic point": _around(answer.synthetic, 0.0),
        }
        known = {k: ends for k, ends in spans.items() if ends and math.isfinite(ends[1] - ends[0])}
        ends = [end for each in known.values() for end in each]
        low, width = min(ends, default=0.0), max(ends, default=0.0) - min(ends, default=0.0)

        def place(value: float) -> float:
            return 100 * (_MARGIN + (1 - 2 * _MARGIN) * ((value - low) / width if width else 0.5))

        return {
            name: (round(place(start), 1), round(place(end) - place(start), 1))
            for name, (start, end) in known.items()
        }


def _around(centre: float | None, reach: float | None) -> Interval | None:
    if centre is None or reach is None or not math.isfinite(centre + reach):
        return None
    return centre - reach, centre + reach
