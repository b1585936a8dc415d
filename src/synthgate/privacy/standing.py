"""What the ledger's entries add up to: which data set a table is, and what it has left."""

import math
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

Kind = Literal["release", "fit", "external", "cap", "naming"]

DEFAULT_EPS_CAP = 10.0
DEFAULT_DELTA_CAP = 1e-6
STOPPED_EARLY = "stopped early"
UNNAMED = "unnamed-"


@dataclass(frozen=True)
class Entry:
    """One line of the ledger: a spend, a new cap, or a data set taking a name."""

    number: int
    at: str
    kind: Kind
    datasets: tuple[str, ...]
    """Every data set that it counts against."""
    columns: tuple[str, ...] = ()
    epsilon: float = 0.0
    """What was spent, infinite without differential privacy; for a cap, the cap."""
    delta: float = 0.0
    note: str = ""
    outcome: str | None = None
    """None while a run is under way, and for good if it was killed."""
    folder: str | None = None
    model: str | None = None


@dataclass(frozen=True)
class Standing:
    """One data set's history, and its totals by simple composition (S402-7).

    Sums of ε and of δ stay valid when each run's budget is chosen after seeing earlier results,
    which tighter theorems do not (Rogers, Roth, Ullman and Vadhan 2016).
    """

    dataset: str
    history: tuple[Entry, ...]

    @property
    def eps_total(self) -> float:
        return float(self._spent("epsilon"))

    @property
    def delta_total(self) -> float:
        return float(self._spent("delta"))

    @property
    def eps_cap(self) -> float:
        return self._caps[-1].epsilon if self._caps else DEFAULT_EPS_CAP

    @property
    def delta_cap(self) -> float:
        return self._caps[-1].delta if self._caps else DEFAULT_DELTA_CAP

    @property
    def eps_left(self) -> float:
        return _rounded_down(_as_typed(self.eps_cap) - self._spent("epsilon"))

    @property
    def delta_left(self) -> float:
        return _rounded_down(_as_typed(self.delta_cap) - self._spent("delta"))

    @property
    def attempts(self) -> int:
        """Releases that may have reached the gate. Each is one more chance of a false pass."""
        releases = (entry for entry in self.history if entry.kind == "release")
        return sum(entry.outcome != STOPPED_EARLY for entry in releases)

    @property
    def runs_without_dp(self) -> int:
        """The totals leave these out, and say nothing about what they disclosed."""
        return sum(math.isinf(entry.epsilon) for entry in self.history)

    @property
    def last_pass(self) -> Entry | None:
        return next((entry for entry in reversed(self.history) if entry.outcome == "pass"), None)

    @property
    def last_model(self) -> str | None:
        """The latest model that was paid for. Sampling it again is free."""
        paid = (entry for entry in reversed(self.history) if math.isfinite(entry.epsilon))
        return next((entry.model for entry in paid if entry.model), None)

    def has_room(self, epsilon: float, delta: float) -> bool:
        return math.isinf(epsilon) or (epsilon <= self.eps_left and delta <= self.delta_left)

    @property
    def _caps(self) -> list[Entry]:
        return [entry for entry in self.history if entry.kind == "cap"]

    def _spent(self, currency: str) -> Fraction:
        spends = (e for e in self.history if e.kind != "cap" and math.isfinite(e.epsilon))
        return sum((_as_typed(getattr(entry, currency)) for entry in spends), Fraction())


def standings(entries: Sequence[Entry]) -> list[Standing]:
    """Every recorded data set, oldest first."""
    histories: dict[str, list[Entry]] = {}
    for entry in entries:
        for dataset in entry.datasets:
            histories.setdefault(dataset, []).append(entry)
    return [Standing(dataset, tuple(history)) for dataset, history in histories.items()]


def is_same_table(columns: Iterable[str], recorded: Standing) -> bool:
    """Whether over half of the columns are recorded, or a recorded table only gained columns."""
    names = {folded(column) for column in columns}
    layouts = [{folded(column) for column in e.columns} for e in recorded.history if e.columns]
    known = names & set().union(*layouts)
    return 2 * len(known) > len(names) or any(layout <= names for layout in layouts)


def is_unnamed(dataset: str) -> bool:
    return dataset.startswith(UNNAMED) and dataset.removeprefix(UNNAMED).isdigit()


def folded(name: str) -> str:
    """A name without its letter case, spaces, underscores, hyphens and dots."""
    plain = unicodedata.normalize("NFKC", name).casefold()
    return "".join(letter for letter in plain if not (letter.isspace() or letter in "_-."))


def exact_sum(terms: Iterable[tuple[float, int]]) -> float:
    """The sum of each number times its count, with one rounding at the end."""
    return float(sum((_as_typed(number) * count for number, count in terms), Fraction()))


def _as_typed(number: float) -> Fraction:
    """The decimal that the user wrote, so that a hundred spends of 0.1 are exactly 10."""
    return Fraction(repr(float(number)))


def _rounded_down(exact: Fraction) -> float:
    nearest = float(max(exact, Fraction()))
    return math.nextafter(nearest, 0) if _as_typed(nearest) > exact else nearest
