"""The whole spec, and reading it from TOML. Everything in a spec counts as public."""

import json
import re
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Final, Literal

from pydantic import Field, ValidationError, field_validator

from synthgate.column_names import given_name, safe_name
from synthgate.errors import InputError
from synthgate.limits import MAX_ANALYSES, MAX_NESTING, MAX_SPEC_BYTES, MAX_TABLES
from synthgate.spec import sections
from synthgate.spec.analyses import AnalysisSpec
from synthgate.spec.policy import OwnContract, Severity, Tolerances
from synthgate.spec.sections import ColumnName, ColumnSpec, Section
from synthgate.spec.tables import TableName, TableSpec
from synthgate.storage import PathLike

VERSION: Final = 2


class Spec(Section):
    version: Literal[1, 2] = VERSION
    name: str | None = Field(default=None, min_length=1)
    """The data set's name in the ledger."""
    cohort: str | None = Field(default=None, min_length=1)
    """The steward's word that nobody in this table is in another cohort of the data set."""
    drop: tuple[ColumnName, ...] = ()
    input: sections.InputSpec = sections.InputSpec()
    columns: dict[ColumnName, ColumnSpec] = {}
    tables: Annotated[dict[TableName, TableSpec], Field(max_length=MAX_TABLES)] = {}
    privacy: sections.PrivacySpec = sections.PrivacySpec()
    generator: sections.GeneratorSpec = sections.GeneratorSpec()
    structure: sections.StructureSpec = sections.StructureSpec()
    rules: sections.RulesSpec = sections.RulesSpec()
    reweight: sections.ReweightSpec = sections.ReweightSpec()
    evaluation: sections.EvaluationSpec = sections.EvaluationSpec()
    time: sections.TimeSpec = sections.TimeSpec()
    uncertainty: sections.UncertaintySpec = sections.UncertaintySpec()
    analyses: Annotated[tuple[AnalysisSpec, ...], Field(max_length=MAX_ANALYSES)] = ()
    tolerances: Tolerances = Tolerances()
    severity: dict[str, Severity] = {}
    """By a contract's id or name, where it is not to block."""
    contracts: tuple[OwnContract, ...] = ()

    path: Path | None = Field(default=None, exclude=True)
    """The file that it was read from."""

    @field_validator("analyses")
    @classmethod
    def _check_names(cls, analyses: tuple[AnalysisSpec, ...]) -> tuple[AnalysisSpec, ...]:
        if len({each.name for each in analyses}) < len(analyses):
            raise ValueError("each needs a name of its own.")
        return analyses

    @property
    def folder(self) -> Path:
        """Where relative paths in the spec start from."""
        return self.path.parent if self.path else Path()

    @property
    def files(self) -> list[Path]:
        """Its own file, and those that it names."""
        rules = [self.rules, *(table.rules for table in self.tables.values())]
        named = [key.table for each in rules for key in each.foreign_keys]
        named += [self.time.clock.file] if self.time.clock and self.time.clock.file else []
        return [*filter(None, [self.path]), *(self.folder / name for name in named)]

    @property
    def needing_a_model(self) -> dict[str, list[str]]:
        """The columns that parts of the spec rely on being learnt."""
        learnt = [rule.columns for rule in self.rules.combinations if rule.values is None]
        return {
            "The generator's target": [self.generator.target] if self.generator.target else [],
            "[time]": [self.time.column] if self.time.column else [],
            "A rule of learnt combinations": [name for columns in learnt for name in columns],
            "[reweight]": self.reweight.names,
        }

    @property
    def needing_single_rows(self) -> list[str]:
        """The settings that thin, move or weigh rows one by one, which would break a history."""
        settings = {
            "[time]": self.time.column,
            "[reweight]": self.reweight.names,
            "evaluation.weights": self.evaluation.weights,
            "the copula generator": self.generator.kind == "copula",
        }
        return [name for name, is_set in settings.items() if is_set]

    @property
    def keeps_histories(self) -> bool:
        """Whether the rows of one table are drawn, and judged, a unit at a time."""
        privacy, asked = self.privacy, self.generator.histories
        if self.tables or privacy.unit_column in (None, *self.drop) or asked is False:
            return False
        is_free = not (self.needing_single_rows or privacy.max_rows == 1)
        return bool(asked or privacy.order or is_free)

    @property
    def has_links(self) -> bool:
        return bool(self.tables) or self.keeps_histories

    def column(self, name: str, table: str = "") -> ColumnSpec:
        own = self.tables[table].columns if table else {}
        return own.get(name) or self.columns.get(name) or ColumnSpec()

    def dropping(self, drop: str | Sequence[str] | None) -> "Spec":
        """This spec with more columns left out."""
        if not drop:
            return self
        names = [drop] if isinstance(drop, str) else map(str, drop)
        dropped = dict.fromkeys([*self.drop, *map(safe_name, names)])
        return self.model_copy(update={"drop": tuple(dropped)})

    def overridden(self, section: str, **settings: Any) -> "Spec":
        """This spec with the given options, where not None, in place of one section's own."""
        current: Section = getattr(self, section)
        given = {key: value for key, value in settings.items() if value is not None}
        try:
            changed = current.model_validate(current.model_dump(exclude_unset=True) | given)
        except ValidationError as error:
            raise InputError(f"Bad option {_first_problem(error)}") from None
        return self.model_copy(update={section: changed})


SpecLike = Spec | Mapping[str, Any] | PathLike | None


def load_spec(spec: SpecLike) -> Spec:
    """A spec from a TOML file, or from a mapping of the same shape. None gives the defaults."""
    if isinstance(spec, Spec):
        return spec
    if spec is None or isinstance(spec, Mapping):
        origin, document = "The spec", dict(spec or {})
    else:
        path = Path(spec)
        origin, document = f"The spec {path}", _read_toml(path) | {"path": path}
    if isinstance(version := document.get("version"), int) and version > VERSION:
        raise InputError(
            f"{origin} has format version {version}, and this synthgate reads up to {VERSION}; "
            "upgrade synthgate."
        )
    if _is_deeper(document, MAX_NESTING):
        raise InputError(f"{origin} nests deeper than the limit of {MAX_NESTING} levels.")
    try:
        return Spec.model_validate(document)
    except ValidationError as error:
        raise InputError(f"{origin} is not valid at {_first_problem(error)}") from None


def toml_value(value: object) -> str:
    """A JSON scalar is also TOML, once the one control character that JSON allows is escaped."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def toml_key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else toml_value(name)


def heading(table: str, section: str = "", column: str | None = None) -> str:
    """Where the spec says something of a table, which has no name if it is the only one."""
    own = [f"tables.{toml_key(table)}"] * bool(table)
    named = [] if column is None else [toml_value(given_name(column))]
    return f"[{'.'.join(filter(None, [*own, section, *named]))}]"


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_SPEC_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read the spec {path}: {error.strerror}.") from error
    if len(content) > MAX_SPEC_BYTES:
        raise InputError(f"The spec {path} is over the limit of {MAX_SPEC_BYTES >> 20} MiB.")
    try:
        return tomllib.loads(content.decode("utf-8-sig"))
    except RecursionError:
        raise InputError(
            f"The spec {path} nests deeper than the limit of {MAX_NESTING} levels."
        ) from None
    except ValueError as error:
        raise InputError(f"The spec {path} is not valid UTF-8 TOML: {error}.") from error


def _is_deeper(value: object, levels: int) -> bool:
    if isinstance(value, Mapping):
        value = list(value.values())
    if not isinstance(value, list | tuple):
        return False
    return levels == 0 or any(_is_deeper(item, levels - 1) for item in value)


def _first_problem(error: ValidationError) -> str:
    problem = error.errors()[0]
    place = ".".join(str(part) for part in problem["loc"]) or "the top level"
    if problem["type"] == "value_error":
        return f"{place}: {problem['ctx']['error']}"
    if problem["type"] == "missing":
        return f"{place}: a value is required."
    reason = problem["msg"].replace("Input should", "it should", 1)
    reason = re.sub(r"0\.0{6,}\d+", lambda bound: f"{float(bound[0]):g}", reason)
    return f"{place}: {reason}, not {problem['input']!r:.60}."
