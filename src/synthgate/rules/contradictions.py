"""Refusing, by name, rules that no row can obey and conditions that the rules forbid."""

from collections import Counter
from collections.abc import Mapping

from synthgate.data.types import Types
from synthgate.errors import InputError
from synthgate.expressions import regions
from synthgate.expressions.branches import Formula, Within, is_possible, matching, obeying
from synthgate.expressions.syntax import Apply, ColumnRef, Node, columns_of, quoted, walk
from synthgate.rules.repairs import clauses_of


def require_consistent(checks: Mapping[str, Node], types: Types) -> None:
    """Raise InputError if the rules leave no row, or none to which one of their `if`s applies."""
    formulas = {rule: obeying(node, types) for rule, node in checks.items()}
    not_null = _not_null(checks, types)
    if conflict := _minimal_conflict(formulas, not_null):
        raise InputError(f"No row can obey {_rule_names(conflict)}; change or remove a rule.")
    guards = {(clause.rule, clause.guard) for clause in clauses_of(checks) if clause.guards}
    for rule, guard in sorted(guards, key=lambda pair: pair[0]):
        applying = [*not_null, matching(guard, types)]
        related = {text: formulas[text] for text in _related_rules(checks, checks[rule])}
        others = [formula for text, formula in related.items() if text != rule]
        if (conflict := _minimal_conflict(related, applying)) and is_possible([*applying, *others]):
            raise InputError(
                f"No row to which the `if` of {quoted(rule)} applies can obey "
                f"{_rule_names(conflict)}; change or remove a rule."
            )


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
    reached, columns = set(columns_of(start)), {r: set(columns_of(n)) for r, n in checks.items()}
    while True:
        rules = [rule for rule in checks if columns[rule] & reached]
        wider = reached.union(*(columns[rule] for rule in rules))
        if wider == reached:
            return rules
        reached = wider


def _not_null(checks: Mapping[str, Node], types: Types) -> list[Formula]:
    """A null obeys `x > 5` and `x < 3` alike, but it is no way out unless a rule asks for null."""
    parts = [part for node in checks.values() for part in walk(node)]
    tests = Counter(part for part in parts if isinstance(part, Apply) and part.op == "null")
    tests -= Counter(p.args[0] for p in parts if isinstance(p, Apply) and p.op == "not")  # type: ignore[misc]
    asked = {test.args[0] for test in tests}
    columns = dict.fromkeys(part for part in parts if isinstance(part, ColumnRef))
    return [Within(c.name, regions.present(types[c.name])) for c in columns if c not in asked]
