"""What the ledger's entries add up to: what a data set has spent, on whom, and what is left."""

import math
import unicodedata
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from fractions import Fraction
from functools import lru_cache
from typing import Annotated, Any, Literal

import pydantic

from synthgate.column_names import given_name
from synthgate.privacy.cost import Cost, Total
from synthgate.privacy.sums import as_decimal
from synthgate.spec.sections import LARGEST_EPSILON, SMALLEST_DELTA, PrivacySpec

Kind = Literal["release", "fit", "external", "cap", "naming", "rejudge"]
GivenName = Annotated[str, pydantic.AfterValidator(given_name)]
"""The ledger holds the names of columns as the user wrote them."""
Limits = tuple[float, float]
"""A spec's own bounds on the total ε and δ, which hold beside the cap."""
NO_LIMITS = math.inf, math.inf

# Policy, not tuned.
DEFAULT_EPS_CAP = 10.0
DEFAULT_DELTA_CAP = 1e-6
_DEFAULT_DELTA = PrivacySpec().delta

STOPPED_EARLY = "stopped early"
UNNAMED = "unnamed-"
ROW = "row"
UNKNOWN = "unknown"
"""What the unit of a spend is called if none was recorded."""


@pydantic.dataclasses.dataclass(frozen=True, config={"extra": "forbid"})
class Entry:
    """One line of the ledger: a spend, a new cap, a new name, or a release judged again.

    A field that is added with a default needs no migration of the file.
    """

    number: int
    at: str
    kind: Kind
    datasets: tuple[str, ...]
    """Every data set that it counts against."""
    columns: tuple[GivenName, ...] = ()
    epsilon: float = 0.0
    """What was spent, infinite without differential privacy; for a cap, the cap."""
    delta: float = 0.0
    note: str = ""
    outcome: str | None = None
    """None while a run is under way, and for good if it was killed."""
    folder: str | None = None
    model: str | None = None
    unit: GivenName | None = None
    """Whom ε protects: `row`, or the column that identifies them. None if it is not known."""
    max_rows: int | None = None
    is_join: bool = False
    """Whether its table was several data sets, so that `columns` are not those of any one."""
    is_anonymous: bool = False
    """Whether its table is known to have come without a name."""
    rho: float = 0.0
    conversion_delta: float = 0.0
    cohort: str | None = None
    """None if its table may hold anyone."""
    files: tuple[tuple[str, int], ...] = ()
    """For a cohort, the path of each table that was read, and when it had last been written."""

    @property
    def cost(self) -> Cost:
        return Cost(self.epsilon, self.delta, self.rho, self.conversion_delta)

    @property
    def is_spend(self) -> bool:
        return self.kind not in ("cap", "naming", "rejudge")

    @property
    def is_counted(self) -> bool:
        return self.is_spend and math.isfinite(self.epsilon)


@dataclass(frozen=True)
class BudgetBalance:
    """One data set's history, and its totals: those of its worst cohort, if it has any."""

    dataset: str
    history: tuple[Entry, ...]
    """Of `dataset` and of those `joined`, each entry once: one person may be in all of them."""
    joined: tuple[str, ...] = ()
    """The other data sets that the same table is charged to."""
    opens_beside: tuple[str, ...] = ()
    """The ledger's other data sets, if this table starts a new budget."""
    notes: tuple[str, ...] = ()
    """What the steward may not expect about where a table is charged."""
    cohort: str | None = None
    """The table's own, which its next run would be charged to."""

    @property
    def datasets(self) -> tuple[str, ...]:
        return self.dataset, *self.joined

    @property
    def totals(self) -> dict[str | None, Total]:
        """For the people of each cohort, and under None for those in none.

        A run that named no cohort may hold anyone. So may one on several data sets: the steward's
        word is about the cohorts of one.
        """
        costs: dict[str | None, list[Cost]] = {None: []}
        for entry in self.history:
            if entry.is_counted:
                is_join = self.joined or len(entry.datasets) > 1
                costs.setdefault(None if is_join else entry.cohort, []).append(entry.cost)
        return {name: Total.of(own + costs[None] if name else own) for name, own in costs.items()}

    @property
    def cohorts(self) -> list[str]:
        return [name for name in self.totals if name]

    @property
    def eps_total(self) -> float:
        """The total over all units, which the cap binds. `eps_total_for` is what holds for one."""
        return float(self._worst.epsilon)

    @property
    def delta_total(self) -> float:
        return float(self._delta)

    @property
    def accountant(self) -> str:
        name = "zCDP composition" if self.accountant_parameters else "simple composition"
        if (cohorts := len(self.cohorts)) < 2:
            return f"{name} (S402-7)"
        return (
            f"{name} (S402-7) for the worst of {cohorts} cohorts, on the steward's word that "
            "nobody is in two"
        )

    @property
    def accountant_parameters(self) -> dict[str, float]:
        return self._worst.parameters

    @property
    def eps_cap(self) -> float:
        return min(DEFAULT_EPS_CAP if cap is None else cap.epsilon for cap in self._caps)

    @property
    def delta_cap(self) -> float:
        return min(DEFAULT_DELTA_CAP if cap is None else cap.delta for cap in self._caps)

    @property
    def eps_left(self) -> float:
        """The cap less the total. A run may have more than this: see `largest_epsilon`."""
        return _rounded_down(as_decimal(self.eps_cap) - self._worst.epsilon)

    @property
    def delta_left(self) -> float:
        return _rounded_down(as_decimal(self.delta_cap) - self._delta)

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
        paid = (entry for entry in reversed(self.history) if entry.is_counted)
        return next((entry.model for entry in paid if entry.model), None)

    @property
    def units(self) -> list[str | None]:
        """Each unit that some ε or δ was spent on."""
        spends = (e for e in self.history if e.is_counted and (e.epsilon or e.delta))
        return list({unit_key(entry.unit): entry.unit for entry in spends}.values())

    def other_units(self, unit: str) -> list[str | None]:
        """The units of the spends that do not bound `unit`. A spend with none counts as by row."""
        return [each for each in self.units if unit_key(each or ROW) != unit_key(unit)]

    def eps_total_for(self, unit: str) -> float:
        """The total that holds for each `unit`.

        A spend by another unit costs someone who spans k of those at least k times its ε, by
        group privacy (Dwork and Roth 2014, theorem 2.2), and nothing public bounds k.
        """
        return math.inf if self.other_units(unit) else self.eps_total

    def after(self, cost: Cost, unit: str | None = None) -> "BudgetBalance":
        """The balance as it would be after one more run on the table."""
        run = Entry(0, "", "release", self.datasets, unit=unit, cohort=self.cohort, **asdict(cost))
        return replace(self, history=(*self.history, run))

    def cap_needed(self, cost: Cost) -> tuple[float, float]:
        """The least cap on ε and on δ that has room for one more run."""
        after = self.after(cost)
        epsilon = max(total.filtered for total in after.totals.values())
        return _rounded_up(epsilon), _rounded_up(after._delta)

    def has_room(self, epsilon: float, delta: float) -> bool:
        """Whether the cap allows one more release or fit with this budget."""
        return self.allows(Cost.of_run(epsilon, delta))

    def allows(self, cost: Cost, limits: Limits = NO_LIMITS) -> bool:
        if math.isinf(cost.epsilon):
            return True
        (epsilon, delta), (eps_limit, delta_limit) = self.cap_needed(cost), limits
        return epsilon <= min(self.eps_cap, eps_limit) and delta <= min(self.delta_cap, delta_limit)

    def largest_epsilon(self, delta: float = _DEFAULT_DELTA, limits: Limits = NO_LIMITS) -> float:
        """The largest ε, in hundredths, that one more run with this δ may have. 0 if none may."""

        def is_refused(hundredths: int) -> bool:
            return not self.allows(Cost.of_run(hundredths / 100, delta), limits)

        return bisect_left(range(1, 100 * LARGEST_EPSILON + 1), True, key=is_refused) / 100

    @property
    def next_delta(self) -> float:
        """The default δ, or else all that is left for one more run on the table. 0 if none is."""
        totals, cohort = self.totals, self.cohort
        spent = totals.get(cohort, totals[None]).delta if cohort else self._delta
        left = _rounded_down(as_decimal(self.delta_cap) - spent)
        return min(left, _DEFAULT_DELTA) if left >= SMALLEST_DELTA else 0.0

    @property
    def _caps(self) -> list[Entry | None]:
        latest = {name: e for e in self.history if e.kind == "cap" for name in e.datasets}
        return [latest.get(name) for name in self.datasets]

    @property
    def _worst(self) -> Total:
        return max(self.totals.values(), key=lambda total: total.epsilon)

    @property
    def _delta(self) -> Fraction:
        return max(total.delta for total in self.totals.values())


def balances(entries: Sequence[Entry]) -> list[BudgetBalance]:
    """Every recorded data set, oldest first."""
    histories: dict[str, list[Entry]] = {}
    for entry in entries:
        for dataset in entry.datasets:
            histories.setdefault(dataset, []).append(entry)
    return [BudgetBalance(dataset, tuple(history)) for dataset, history in histories.items()]


def balance_of(entries: Sequence[Entry], dataset: str, *joined: str) -> BudgetBalance:
    names = {dataset, *joined}
    history = tuple(entry for entry in entries if not names.isdisjoint(entry.datasets))
    return BudgetBalance(dataset, history, joined)


def append_entry(
    entries: list[Entry], kind: Kind, datasets: tuple[str, ...], **fields: Any
) -> None:
    now = datetime.now(UTC).isoformat(timespec="seconds")
    entries.append(Entry(len(entries) + 1, now, kind, datasets, **fields))


def unit_key(unit: str | None) -> str | None:
    """Equal for two spellings of one unit. A column called `Row` is not the unit `row`."""
    return unit if unit in (None, ROW) else f"column {name_key(str(unit))}"


def is_unnamed(dataset: str) -> bool:
    return dataset.startswith(UNNAMED) and dataset.removeprefix(UNNAMED).isdigit()


@lru_cache(maxsize=1 << 14)
def name_key(name: str) -> str:
    """A name without its letter case, spaces, underscores, hyphens and dots."""
    plain = unicodedata.normalize("NFKC", given_name(name)).casefold()
    return "".join(letter for letter in plain if not (letter.isspace() or letter in "_-."))


def _rounded_up(exact: Fraction) -> float:
    nearest = float(exact)
    return math.nextafter(nearest, math.inf) if as_decimal(nearest) < exact else nearest


def _rounded_down(exact: Fraction) -> float:
    nearest = float(max(exact, Fraction()))
    return math.nextafter(nearest, 0) if as_decimal(nearest) > exact else nearest
