"""Refusing, by name, rules that no row can obey and conditions that the rules forbid."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from itertools import chain, zip_longest

from synthgate.data.types import Types
from synthgate.errors import InputError
from synthgate.expressions import regions
from synthgate.expressions.branches import Formula, Within, is_possible, matching, obeying
from synthgate.expressions.syntax import Apply, ColumnRef, Node, columns_of, quoted, walk
from synthgate.graphs import reached
from synthgate.rules.repairs import clauses_of

_MOST_RELATED = 16
"""Rules that are tried together with each `if`. A round number, not tuned."""


def require_consistent(checks: Mapping[str, Node], types: Types) -> None:
    """Raise InputError if the rules leave no row, or none to which one of their `if`s applies."""
    formulas = {rule: obeying(node, types) for rule, node in checks.items()}
    not_null = _not_null(checks, types)
    if conflict := _minimal_conflict(formulas, list(not_null.values())):
        raise InputError(f"No row can obey {_rule_names(conflict)}; change or remove a rule.")
    guards = {(clause.rule, clause.guard) for clause in clauses_of(checks) if clause.guards}
    index = _RuleIndex(checks, guards)
    for rule, guard in sorted(guards, key=lambda pair: pair[0]):
        related = {text: formulas[text] for text in index.nearest(rule, guard)}
        names = {name for text in related for name in index.columns[text]}
        applying = [
            *(not_null[name] for name in sorted(names & not_null.keys())),
            matching(guard, types),
        ]
        others = [formula for text, formula in related.items() if text != rule]
        if (conflict := _minimal_conflict(related, applying)) and is_possible([*applying, *others]):
            raise InputError(
                f"No row to which the `if` of {quoted(rule)} applies can obey "
                f"{_rule_names(conflict)}; change or remove a rule."
            )


class _RuleIndex:
    """Finds the few rules that are likeliest to clash with one, so that the cost stays linear."""

    def __init__(self, checks: Mapping[str, Node], guards: Collection[tuple[str, Node]]) -> None:
        self.columns = {rule: columns_of(node) for rule, node in checks.items()}
        self._places = {rule: place for place, rule in enumerate(checks)}
        guarded = {rule for rule, _ in guards}
        self._by_guard: dict[Node, list[str]] = defaultdict(list)
        self._plain: dict[str, list[str]] = defaultdict(list)
        self._guarded: dict[str, list[str]] = defaultdict(list)
        for rule, guard in sorted(guards, key=lambda pair: self._places[pair[0]]):
            self._by_guard[guard].append(rule)
        for rule in checks:
            for name in self.columns[rule]:
                (self._guarded if rule in guarded else self._plain)[name].append(rule)

    def nearest(self, rule: str, guard: Node) -> list[str]:
        """Itself, those with the same `if`, and then by shared columns, those without one first."""
        found = list(dict.fromkeys([rule, *self._by_guard[guard][:_MOST_RELATED]]))
        for index in (self._plain, self._guarded):
            for known in found:
                lists = (index[name][:_MOST_RELATED] for name in self.columns[known])
                for other in chain.from_iterable(zip_longest(*lists)):
                    if other and other not in found and len(found) < _MOST_RELATED:
                        found.append(other)
        return sorted(found, key=self._places.__getitem__)


def require_possible(text: str, condition: Node, checks: Mapping[str, Node], types: Types) -> None:
    wanted = [matching(condition, types)]
    if not is_possible(wanted):
        raise InputError(f"The condition {quoted(text)} is impossible: no value meets it.")
    related = {rule: obeying(checks[rule], types) for rule in _related_rules(checks, condition)}
    if conflict := _minimal_conflict(related, wanted):
        raise InputError(
            f"The condition {quoted(text)} is impossible under {_rule_names(conflict)}."
        )


def _rule_names(rules: list[str]) -> str:
    names = " and ".join(map(quoted, rules))
    return f"the rule {names}" if len(rules) == 1 else f"the rules {names} together"


def _minimal_conflict(formulas: Mapping[str, Formula], given: list[Formula]) -> list[str]:
    """Rules that cannot all hold, of which none can be spared; empty if there are no such."""
    if is_possible([*given, *formulas.values()]):
        return []
    needed = dict(formulas)
    for rule, formula in formulas.items():
        del needed[rule]
        if is_possible([*given, *needed.values()]):
            needed[rule] = formula
    return list(needed)


def _related_rules(checks: Mapping[str, Node], start: Node) -> list[str]:
    """The rules that share a column with `start`, directly or through other rules."""
    columns, links = {rule: columns_of(node) for rule, node in checks.items()}, defaultdict(set)
    for names in columns.values():
        for name in names:
            links[name].update(names)
    near = reached(columns_of(start), links)
    return [rule for rule in checks if not near.isdisjoint(columns[rule])]


def _not_null(checks: Mapping[str, Node], types: Types) -> dict[str, Formula]:
    """A null obeys `x > 5` and `x < 3` alike, but it is no way out unless a rule asks for null."""
    parts = [part for node in checks.values() for part in walk(node)]
    tests = Counter(part for part in parts if isinstance(part, Apply) and part.op == "null")
    tests -= Counter(p.args[0] for p in parts if isinstance(p, Apply) and p.op == "not")  # type: ignore[misc]
    asked = {test.args[0] for test in tests}
    columns = dict.fromkeys(part for part in parts if isinstance(part, ColumnRef))
    return {
        c.name: Within(c.name, regions.present(types[c.name])) for c in columns if c not in asked
    }
