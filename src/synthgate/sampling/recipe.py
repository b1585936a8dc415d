"""Everything that decides a synthetic row, and the same as plain data."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from synthgate.codec.state import State
from synthgate.data.schema import Placeholder
from synthgate.data.types import ColumnType
from synthgate.expressions.clauses import clauses_of
from synthgate.expressions.typecheck import parse_condition
from synthgate.generators.interface import Generator
from synthgate.generators.registry import generator_class
from synthgate.reweighting.adjustment import Adjustment
from synthgate.rules.keys import Allowed
from synthgate.rules.repairs import Repair
from synthgate.rules.ruleset import Rules

if TYPE_CHECKING:
    from synthgate.generators.events.process import ArrivalProcess


@dataclass(frozen=True, repr=False)
class Recipe:
    types: Mapping[str, ColumnType]
    generator: Generator
    placeholders: Mapping[str, Placeholder]
    """The columns that the generator does not make."""
    rules: Rules
    repair_targets: Mapping[int, tuple[str, ...]]
    """For clauses of the checks, by number, the columns changed to make them hold."""
    time_column: str | None
    arrivals: "ArrivalProcess | None"
    adjustment: Adjustment | None = field(default=None, kw_only=True)
    """A remedy for one release. It is no part of the saved state."""

    @property
    def repairs(self) -> list[Repair]:
        clauses = clauses_of(self.rules.checks)
        return [Repair(clauses[number], names) for number, names in self.repair_targets.items()]

    def state(self) -> State:
        generator = self.generator.state()
        settings = {
            "columns": [{"name": name, **stored.state()} for name, stored in self.types.items()],
            "generator": {"name": self.generator.name, "settings": generator.settings},
            "placeholders": {
                n: {"kind": p.kind, "null_share": p.null_share}
                for n, p in self.placeholders.items()
            },
            "checks": list(self.rules.checks),
            "allowed": [allowed.state() for allowed in self.rules.allowed],
            "unique": self.rules.unique,
            "repairs": list(self.repair_targets.items()),
            "time_column": self.time_column,
            "arrivals": self.arrivals and self.arrivals.state().settings,
        }
        return State(settings, generator.arrays)


def restored_fields(state: State) -> dict[str, Any]:
    """The fields of the recipe that gave `state`. A state that none gave may raise anything."""
    settings = state.settings
    types = {
        column["name"]: ColumnType.restore({key: column[key] for key in column if key != "name"})
        for column in settings["columns"]
    }
    placeholders = {name: Placeholder(**fresh) for name, fresh in settings["placeholders"].items()}
    learnt = {name: stored for name, stored in types.items() if name not in placeholders}
    arrivals, time_column = None, settings["time_column"]
    if time_column is not None:
        from synthgate.generators.events.process import ArrivalProcess

        arrivals = ArrivalProcess.restore(State(settings["arrivals"]), types)
    kind = generator_class(settings["generator"]["name"])
    rules = Rules(
        types,
        {text: parse_condition(text, types) for text in settings["checks"]},
        tuple(Allowed.restore(allowed, types) for allowed in settings["allowed"]),
        tuple(map(tuple, settings["unique"])),
    )
    return {
        "types": types,
        "generator": kind.restore(State(settings["generator"]["settings"], state.arrays), learnt),
        "placeholders": placeholders,
        "rules": rules,
        "repair_targets": {number: tuple(names) for number, names in settings["repairs"]},
        "time_column": time_column,
        "arrivals": arrivals,
    }
