"""What can be settled about a fit from names, types and the spec, before any row is read."""

import re
from collections.abc import Mapping
from contextlib import suppress

from synthgate.data.event_time import check_event_column
from synthgate.data.types import ColumnType, Types
from synthgate.discovery.roles.identifiers import candidates, declared_placeholders
from synthgate.errors import InputError, suggestion
from synthgate.expressions.dimensions import unit_of
from synthgate.expressions.syntax import parse, quoted
from synthgate.expressions.tree import (
    COMPARISONS,
    Apply,
    Column,
    Constant,
    Node,
    columns_of,
    walk,
)
from synthgate.expressions.typecheck import parse_condition
from synthgate.rules.contradictions import require_consistent
from synthgate.rules.ruleset import (
    declared_checks,
    require_columns,
    require_rule_columns,
    rules_of,
)
from synthgate.sampling import placeholders
from synthgate.spec import Spec

UnsettledTypes = Mapping[str, ColumnType | None]

_TEXT, _NUMBER = ColumnType("text"), ColumnType("float", "Float64")


def check_plan(
    types: UnsettledTypes, spec: Spec, *, private: bool, unit_column: str | None = None
) -> None:
    """Raise InputError for whatever would stop the fit. A type is None if it is not known yet."""
    generator, divergence = generator_name(spec, private), spec.generator.divergence
    if generator != "copula" and divergence not in (None, "kl"):
        raise InputError(
            f"The {generator} generator minimises 'kl', not {divergence!r}; leave "
            "generator.divergence out, or use the copula generator with --no-dp."
        )
    for name, stored in types.items():
        _check_column(name, stored, spec, name == unit_column)
    _check_rules(types, spec)
    _check_reweighting(types, spec, private)
    if spec.time.column is not None:
        check_event_column(types, spec)
    fresh = declared_placeholders(types, spec.overridden("privacy", unit=unit_column))
    for who, names in spec.needing_a_model.items():
        require_columns(names, types, who)
        for name in names:
            if name in fresh:
                raise InputError(
                    f"{who} needs {name!r}, which is not modelled; if it identifies nobody, "
                    f"set `placeholder = false` under [columns.{name}]."
                )


def generator_name(spec: Spec, private: bool) -> str:
    name = spec.generator.kind or ("marginal" if private else "autoregressive")
    if private and name != "marginal":
        raise InputError(
            f"The {name} generator cannot be differentially private; remove `kind` from "
            "[generator], or pass --no-dp."
        )
    if not private and name == "marginal":
        raise InputError(
            "The marginal generator is always differentially private; remove `kind` from "
            "[generator], or leave out --no-dp."
        )
    return name


def named_placeholders(types: Types, spec: Spec, unit_column: str | None) -> dict[str, str]:
    """The columns that the spec, or their names, are likely to keep from the generator."""
    spec = spec.overridden("privacy", unit=unit_column)
    doubtful = candidates(types, spec, 0)
    hinted = {n: str(each.hint.kind) for n, each in doubtful.items() if each.is_replaced([0, 0])}
    return declared_placeholders(types, spec) | hinted


def _check_column(name: str, stored: ColumnType | None, spec: Spec, is_unit: bool) -> None:
    declared, kind = spec.column(name), stored.kind if stored else "text"
    fresh = declared.placeholder or ("identifier" if is_unit else None)
    if fresh and fresh not in placeholders.KINDS:
        raise InputError(
            f"There is no placeholder {fresh!r} for {name!r}; the kinds are "
            f"{', '.join(placeholders.KINDS)}.{suggestion(fresh, placeholders.KINDS)}"
        )
    is_number = kind in ("integer", "float", "decimal")
    if fresh and kind != "text" and not (is_number and fresh in ("identifier", "phone")):
        raise InputError(
            f"The {kind} column {name!r} cannot hold a placeholder of kind {fresh!r}; "
            'declare its type as "text".'
        )
    if declared.prefix and kind not in ("text", "integer"):
        raise InputError(
            f'The {kind} column {name!r} cannot be cut to a prefix; declare its type as "text".'
        )


def _check_rules(types: UnsettledTypes, spec: Spec) -> None:
    """Unknown types are guessed from the rules, and a rule that does not fit the guess waits."""
    require_rule_columns(spec, types)
    trees = {text: parse(text, types) for text in spec.rules.checks}
    for text, tree in trees.items():
        unit_of(tree, spec, f"the rule {quoted(text)}")
    guesses = {name: guess for tree in trees.values() for name, guess in _guesses(tree).items()}
    assumed = {name: stored or guesses.get(name, _NUMBER) for name, stored in types.items()}
    checks = {}
    for text, tree in trees.items():
        is_settled = all(types[name] for name in columns_of(tree))
        with suppress(*[] if is_settled else [InputError]):
            checks[text] = parse_condition(text, assumed)
    columns = dict.fromkeys(name for tree in checks.values() for name in columns_of(tree))
    require_consistent(checks | declared_checks(spec, assumed, columns), assumed)
    as_text = {name: stored or _TEXT for name, stored in types.items()}
    rules_of(spec.overridden("rules", checks=()), as_text)


def _guesses(tree: Node) -> dict[str, ColumnType]:
    """The types of the columns that are compared with text, dates or booleans."""
    guesses = {}
    for node in walk(tree):
        if isinstance(node, Apply) and node.op in (*COMPARISONS, "in"):
            column, other, *_ = sorted(node.args, key=lambda arg: isinstance(arg, Constant))
            if isinstance(column, Column) and isinstance(other, Constant):
                if other.sort == "boolean":
                    guesses[column.name] = ColumnType("boolean", "Boolean")
                elif other.sort == "text":
                    is_date = re.match(r"\d{4}-\d\d-\d\d", str(other.value))
                    guesses[column.name] = ColumnType("datetime", "Datetime") if is_date else _TEXT
    return guesses


def _check_reweighting(types: UnsettledTypes, spec: Spec, private: bool) -> None:
    if spec.reweight.names and spec.time.column:
        raise InputError("[reweight] would thin or move the events of [time]; remove one of them.")
    for names in spec.reweight.columns:
        if len(names) > (1 if private else 2):
            most = "single columns in a private run" if private else "single columns and pairs"
            raise InputError(f"[reweight] matches {most}, not {list(names)} together.")
    for name in spec.reweight.quantiles:
        if (stored := types.get(name)) and not stored.is_ordered:
            raise InputError(f"The {stored.kind} column {name!r} has no quantiles to map.")
