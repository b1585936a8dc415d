"""What is wrong with a spec for a table of these names and types. It reads no row."""

import re
from collections.abc import Collection, Iterable

from synthgate.analyses.questions import variables_of
from synthgate.codec.declared import declared_bounds, declared_levels
from synthgate.column_names import given_name
from synthgate.data.event_time import check_event_column
from synthgate.data.schema import Table
from synthgate.data.types import NUMBERS, ColumnType, Types
from synthgate.discovery.roles.identifiers import declared_kinds
from synthgate.discovery.structure.listing import IN_WORDS
from synthgate.errors import InputError, suggestion
from synthgate.expressions.syntax import Apply, columns_of, parse, quoted
from synthgate.expressions.typecheck import unit_of
from synthgate.rules.contradictions import require_consistent
from synthgate.rules.ruleset import domain_checks, require_columns, rules_of
from synthgate.sampling import placeholders
from synthgate.spec import Spec
from synthgate.spec.sections import columns_named, is_about_course

_LISTED_SHARE = re.compile(r" \(in [0-9.]+% of rows\)$")


def check_spec(table: Table, spec: Spec, *, private: bool) -> None:
    """Raise InputError for whatever would stop the fit."""
    types = table.types
    generator, divergence = generator_name(spec, private), spec.generator.divergence
    if generator != "copula" and divergence not in (None, "kl"):
        raise InputError(
            f"The {generator} generator minimises 'kl', not {divergence!r}; leave "
            "generator.divergence out, or use the copula generator with --no-dp."
        )
    for name, stored in types.items():
        _check_column(name, stored, spec, name == table.unit)
    check_domains(table, table.modelled.columns)
    _check_rules(table, spec)
    check_analyses(table, spec)
    _check_findings_off([*types, *spec.drop], spec)
    _check_reweighting(types, spec, private)
    if table.order is not None:
        check_event_column(types, spec)
    fresh = declared_kinds(table, spec)
    for who, names in spec.needing_a_model.items():
        require_columns(names, types, who)
        for name in names:
            if name in fresh:
                raise InputError(
                    f"{who} needs {name!r}, which is not modelled; if it identifies nobody, "
                    f"set `placeholder = false` under [columns.{name}]."
                )


def check_analyses(table: Table, spec: Spec) -> None:
    for analysis in spec.analyses:
        variables_of(analysis, table, spec.evaluation.weights)


def check_domains(table: Table, names: Iterable[str]) -> None:
    """Refuse declared levels and bounds that are no values of their column's type."""
    types = table.types
    for name in names:
        declared_levels(name, types[name], table.domain(name))
        declared_bounds(name, types[name], table.domain(name))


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


def _check_column(name: str, stored: ColumnType, spec: Spec, is_unit: bool) -> None:
    declared, kind = spec.column(name), stored.kind
    fresh = declared.placeholder or ("identifier" if is_unit else None)
    if fresh and fresh not in placeholders.KINDS:
        raise InputError(
            f"There is no placeholder {fresh!r} for {name!r}; the kinds are "
            f"{', '.join(placeholders.KINDS)}.{suggestion(fresh, placeholders.KINDS)}"
        )
    if fresh and kind != "text" and not (kind in NUMBERS and fresh in ("identifier", "phone")):
        raise InputError(
            f"The {kind} column {name!r} cannot hold a placeholder of kind {fresh!r}; "
            'declare its type as "text".'
        )
    if declared.prefix and kind not in ("text", "integer"):
        raise InputError(
            f'The {kind} column {name!r} cannot be cut to a prefix; declare its type as "text".'
        )


def _check_rules(table: Table, spec: Spec) -> None:
    types = table.types
    for text in spec.rules.checks:
        unit_of(parse(text, types), spec, f"the rule {quoted(text)}")
    checks = rules_of(spec, types).checks
    columns = dict.fromkeys(name for tree in checks.values() for name in columns_of(tree))
    require_consistent({**checks, **domain_checks(table, columns)}, types)


def _check_findings_off(names: Collection[str], spec: Spec) -> None:
    for entry in spec.structure.off:
        named = columns_named(entry, names)
        if given_name(entry) in map(given_name, names) or (named and IN_WORDS.search(entry)):
            continue
        if any(is_about_course(entry, name) for name in named):
            continue
        try:
            if not isinstance(parse(_LISTED_SHARE.sub("", entry), names), Apply) or not named:
                raise InputError("Give a column's name, or a finding as it is listed.")
        except InputError as error:
            hint = "" if "Did you mean" in str(error) else suggestion(entry, names)
            raise InputError(
                f"{quoted(entry)} in structure.off is no column and no finding. {error}{hint}"
            ) from None


def _check_reweighting(types: Types, spec: Spec, private: bool) -> None:
    if spec.reweight.names and spec.time.column:
        raise InputError("[reweight] would thin or move the events of [time]; remove one of them.")
    for names in spec.reweight.columns:
        if len(names) > (1 if private else 2):
            most = "single columns in a private run" if private else "single columns and pairs"
            raise InputError(f"[reweight] matches {most}, not {list(names)} together.")
    for name in spec.reweight.quantiles:
        if (stored := types.get(name)) and not stored.is_ordered:
            raise InputError(f"The {stored.kind} column {name!r} has no quantiles to map.")
