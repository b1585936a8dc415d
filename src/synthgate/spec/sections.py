"""The tables of a spec, apart from those of its `policy`."""

import io
import re
from collections.abc import Iterable
from datetime import date, datetime, time
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    StrictBool,
    StrictInt,
    StrictStr,
    field_validator,
    model_validator,
)

from synthgate.column_names import CODE_SUFFIX, given_name, safe_name
from synthgate.errors import suggestion
from synthgate.limits import MAX_DECLARED_LEVELS


def _listed(names: Any) -> Any:
    return [names] if isinstance(names, str) else names


def _distinct(names: tuple[str, ...]) -> tuple[str, ...]:
    if len(set(names)) < len(names):
        raise ValueError(f"{list(names)} names a column twice.")
    return names


SEPARATOR = r"[\t !#-/:-@^|~]"
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Count = Annotated[int, Field(ge=1)]
Lines = Annotated[int, Field(ge=0, le=100)]
Cost = Literal["euclidean", "l1"]
TickUnit = Literal["s", "ms", "us", "ns"]
Readings = tuple[StrictInt | float | datetime, ...]
Kind = Literal[
    "integer", "float", "decimal", "boolean", "text", "date", "datetime", "time", "duration"
]
Value = StrictBool | StrictInt | StrictStr | float | datetime | date | time
Values = Annotated[tuple[Value, ...], Field(min_length=1)]
ColumnName = Annotated[str, AfterValidator(safe_name), PlainSerializer(given_name)]
"""A column's name in a spec or a stored format."""
Names = Annotated[
    tuple[ColumnName, ...], Field(min_length=1), BeforeValidator(_listed), AfterValidator(_distinct)
]
"""One column's name, or a list of several."""


class Section(BaseModel):
    """An immutable table of settings, in which an unknown key is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, table: Any) -> Any:
        for key in table if isinstance(table, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}.{suggestion(str(key), cls.model_fields)}")
        return table


class InputSpec(Section):
    """`[input]`: how to read a file whose layout is ambiguous."""

    encoding: str | None = None
    separator: Annotated[str, Field(pattern=f"^{SEPARATOR}$")] | None = None
    decimal: Literal[".", ","] | None = None
    """The decimal mark, which settles whether 1.234 is a little over one or over a thousand."""
    day_first: bool | None = None
    """Whether 03/04/2030 is in April."""
    sheet: str | None = None
    table: str | None = None
    """Of a database."""
    skip_rows: Lines | None = None
    """Rows above the header."""
    skip_after_header: Lines = 0
    skip_footer: Lines | None = None
    rows_are_data: Literal[True] | None = None
    """Vouches that every row is a record, however much it looks like totals or notes."""
    line_breaks: Literal[True] | None = None
    """Vouches that quotes which enclose several lines are one cell, and not a slip."""
    header: Literal[True] | None = None
    """Vouches that the header holds column names, however much they look like data."""
    names: Annotated[tuple[str, ...], Field(min_length=1)] | None = None
    """The column names of a file without a header, or the keys to read from JSON Lines."""

    @field_validator("encoding")
    @classmethod
    def _check_encoding(cls, encoding: str | None) -> str | None:
        try:
            io.TextIOWrapper(io.BytesIO(), encoding or "utf-8")
        except LookupError:
            raise ValueError(f"{encoding!r} is not an encoding; try cp1252 or utf-16.") from None
        return encoding


class ColumnSpec(Section):
    """`[columns.NAME]`: what is public about one column."""

    type: Kind | None = None
    format: str | None = None
    """How dates or times are written in the file, as a strftime pattern such as `%Y%m%d`."""
    decimals: Annotated[int, Field(ge=0, le=18)] | None = None
    latest_year: Annotated[int, Field(ge=100, le=9999)] | None = None
    """The last year that a two-digit year can stand for."""
    codes: (
        Annotated[tuple[StrictInt | StrictStr, ...], Field(max_length=MAX_DECLARED_LEVELS)] | None
    ) = None
    """The cells that stand among numbers or dates for something else, such as `unknown` or -99."""
    nullable: bool | None = None
    levels: Annotated[Values, Field(max_length=MAX_DECLARED_LEVELS)] | None = None
    bounds: tuple[Value, Value] | None = None
    bins: Annotated[Values, Field(max_length=10_000)] | None = None
    """Cut points on which `tv`, `js`, `kl` and `covg` are measured."""
    prefix: Count | None = None
    """Roll a code up to this many leading characters."""
    placeholder: str | Literal[False] | None = None
    """The kind of fresh value that replaces the column, or false to model it whatever its name."""
    unit: str | None = None
    synthetic_unit: str | None = None
    """The unit of this column in a synthetic table from elsewhere, if it differs."""

    @property
    def settles_words(self) -> bool:
        """Whether it says that any word among the values, but for the listed codes, is null."""
        return bool(self.type or self.levels) or self.codes is not None

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        if self.bounds is not None:
            low, high = self.bounds
            if isinstance(low, int | float) and isinstance(high, int | float) and low > high:
                raise ValueError(f"bounds must be [lowest, highest], not [{low}, {high}].")
        return self


LARGEST_EPSILON, SMALLEST_DELTA = 1_000, 1e-100


class PrivacySpec(Section):
    """`[privacy]`: the budget of one run, and whom it protects."""

    epsilon: Annotated[float, Field(ge=0.01, le=LARGEST_EPSILON)] = 3.0
    delta: Annotated[float, Field(ge=SMALLEST_DELTA, le=1e-2)] = 1e-9
    unit: ColumnName | None = None
    """The column that identifies a person or account, or `row` if each row is one."""
    unit_spelling: Literal["exact", "loose"] | None = None
    """Whether `a7` and `A7`, or `007` and `7`, are two units or one. Needed only if both occur."""
    drop_rows_without_unit: bool = False
    max_rows: Annotated[int, Field(ge=1, le=1_000_000)] | None = None
    """Rows kept per unit. The noise grows in proportion."""
    order: ColumnName | None = None
    """The column that puts each unit's rows in sequence."""

    @property
    def unit_column(self) -> str | None:
        return None if self.unit == "row" else self.unit


def columns_named(text: str, columns: Iterable[str]) -> set[str]:
    """Those that stand in a finding's text, and not as a function or a quoted value."""
    text = given_name(text).replace('""', '"')
    return {
        c for c in columns if re.search(rf"(?<![\w.']){re.escape(given_name(c))}(?![\w.'(])", text)
    }


def is_about_course(finding: str, column: str) -> bool:
    """Whether a finding's text says how a column follows from earlier rows or from a parent."""
    name, place = re.escape(given_name(column)), "in the (first row|later rows), "
    claims = r"([<>]=? |= \S+$|is (never|always) |never changes)"
    pattern = f'{place}"?{name}"? = |"?{name}"? {claims}'
    return bool(re.match(pattern, given_name(finding).replace('""', '"')))


class StructureSpec(Section):
    """`[structure]`: the relations between columns that a fit finds by itself."""

    find: bool = True
    off: tuple[str, ...] = ()
    """Findings as they are listed, or columns that no finding may involve."""

    def turns_off(self, columns: Iterable[str], rules: Iterable[str] = ()) -> bool:
        """Whether an entry is one of these columns or rules, or names all of several columns.

        Another run may find the same relation the other way round, or with other constants.
        """
        names, off = set(map(given_name, columns)), set(map(given_name, self.off))
        listed = {name.removesuffix(CODE_SUFFIX) for name in names}
        if not off.isdisjoint([*names, *listed, *map(given_name, rules)]):
            return True
        return len(listed) > 1 and any(listed == columns_named(entry, listed) for entry in off)

    def finds_course(self, column: str) -> bool:
        """Whether to look for what holds of a column from one row to the next."""
        is_named = any(is_about_course(entry, column) for entry in self.off)
        return self.find and not (is_named or self.turns_off([column]))


class GeneratorSpec(Section):
    """`[generator]`: which model is fitted, and to what end."""

    kind: Literal["marginal", "autoregressive", "copula"] | None = None
    """Left out, it is `marginal` with differential privacy and `autoregressive` without."""
    target: ColumnName | None = None
    """A column whose relation to the others matters most."""
    divergence: Literal["kl", "js", "w1", "mmd"] | None = None
    """D in the objective D + λ·R. Left out, it is the generator's own default."""
    penalty: NonNegative = 1.0
    """λ in the objective D + λ·R."""
    histories: bool | None = None
    """Whether a unit's rows are drawn together. Left out, they are wherever the spec allows."""


class CombinationSpec(Section):
    columns: Names
    values: Annotated[tuple[tuple[Value, ...], ...], Field(min_length=1)] | None = None
    """The combinations allowed. Left out, they are those common enough in the real rows."""

    @model_validator(mode="after")
    def _check_widths(self) -> Self:
        for row in self.values or ():
            if len(row) != len(self.columns):
                raise ValueError(f"{list(row)} needs one value for each of {list(self.columns)}.")
        return self


class ForeignKeySpec(Section):
    columns: Names
    table: str
    """The path of the parent table. Its keys count as public."""
    references: Names | None = None
    """The parent's columns, if their names differ."""

    @model_validator(mode="after")
    def _check_widths(self) -> Self:
        if self.references and len(self.references) != len(self.columns):
            raise ValueError(f"references needs one name for each of {list(self.columns)}.")
        return self


class RulesSpec(Section):
    """`[rules]`: what must hold in every synthetic row."""

    checks: tuple[str, ...] = ()
    """Expressions such as `start <= end` or `if status == 'paid' then fee is null`."""
    unique: tuple[Names, ...] = ()
    combinations: tuple[CombinationSpec, ...] = ()
    foreign_keys: tuple[ForeignKeySpec, ...] = ()


class ReweightSpec(Section):
    """`[reweight]`: remedies applied to the synthetic rows before they are judged."""

    columns: tuple[Names, ...] = ()
    """Columns or pairs to pull toward the training rows, or else their noisy measurements."""
    totals: dict[ColumnName, dict[str, NonNegative]] = {}
    """Per column, public counts or shares of its levels."""
    quantiles: tuple[ColumnName, ...] = ()
    """Ordered columns to map onto the quantiles of the training rows."""
    max_weight: Annotated[float, Field(gt=1)] = 10.0
    """The most that a row may weigh, as a multiple of the mean."""

    @property
    def names(self) -> list[str]:
        """Every column that a remedy is asked for."""
        return [*(name for group in self.columns for name in group), *self.totals, *self.quantiles]


class EvaluationSpec(Section):
    """`[evaluation]`: how the rows of the two tables are to be compared."""

    metrics: tuple[str, ...] | None = None
    strata: tuple[ColumnName, ...] = ()
    """Columns within each of whose levels the metrics are measured again."""
    weights: ColumnName | None = None
    """A column of row weights, in either table or both."""
    cluster: ColumnName | None = None
    """A column whose rows depend on each other when they share its value."""
    block_length: Count | Literal["auto"] | None = None
    """How many rows in a row depend on each other. With a time column, the default is `auto`."""
    target: ColumnName | None = None
    """The column that `utility_gap` predicts."""
    bins: Annotated[int, Field(ge=2, le=1_000)] = 20
    """The quantile bins of an ordered column that declares no cut points."""
    bandwidth: Positive | None = None
    bandwidth_scale: Positive = 1.0
    """Without `bandwidth`, the kernel's is this multiple of the median distance."""
    cost: Cost = "euclidean"
    max_iterations: Count = 10_000_000
    """Where exact transport gives up."""
    backbone: str = "facebook/dinov2-small"
    """The Hugging Face model, by name or folder, that turns images into features."""


class UncertaintySpec(Section):
    """`[uncertainty]`: how far the real world may differ between scenarios, which gives `u_env`."""

    scenario: dict[ColumnName, NonNegative] = {}
    """Per column, the standard deviation of its level between scenarios, in its own unit.

    That is days for dates, and seconds for timestamps, times and durations.
    """
    conditions: dict[ColumnName, dict[str, Annotated[float, Field(ge=0, le=0.5)]]] = {}
    """Per column and level, the standard deviation of that level's share of the rows."""
    correlation: Share = 1.0
    """The most that any two of these may be correlated. The default bounds every case."""


class ClockSpec(Section):
    """ts = offset + (1 + skew)·tau_mono, from pairs of readings or as declared."""

    file: str | None = None
    """A calibration table with the columns `tau_mono` and `ts`. It counts as public."""
    tau_mono: Readings | None = None
    ts: Readings | None = None
    tau_unit: TickUnit | None = None
    ts_unit: TickUnit | None = None
    offset: float | None = None
    skew: Annotated[float, Field(gt=-1)] | None = None
    J: NonNegative | None = None

    @model_validator(mode="after")
    def _check_one_source(self) -> Self:
        sources = [(self.file,), (self.tau_mono, self.ts), (self.offset, self.skew, self.J)]
        given = [source for source in sources if any(value is not None for value in source)]
        if len(given) != 1 or None in given[0]:
            raise ValueError("give either file, or tau_mono and ts, or offset, skew and J.")
        return self


class PathSpec(Section):
    ell: tuple[float, ...]
    """Distances along the path at which the medium was sampled."""
    n_eff: float | tuple[float, ...]
    """The effective refractive index, not an effective sample size."""
    c_ref: float | tuple[float, ...]
    ell_unit: str = "m"
    c_ref_unit: str = "m/s"


class WindowSpec(Section):
    span: Positive | None = None
    """The length of a window, in seconds on the time column."""
    rows: Annotated[int, Field(ge=1, le=10**12)] = 500
    """The length of a window, if it has no span."""
    step: Positive | None = None
    """In seconds or rows. Left out, it is the length, so that windows do not overlap."""
    lateness: NonNegative = 0.0
    """How long a window stays open for rows that arrive out of order."""
    n_eff_min: Annotated[float, Field(ge=128)] = 128
    alpha: Annotated[float, Field(gt=0, lt=1)] = 0.05
    """The chance that an unchanged stream ever raises an alarm."""
    tolerance: Share = 0.0
    """A change in any share of rows that is too small to matter."""


class TimeSpec(Section):
    """`[time]`: the event times, the clock, the propagation path and the monitor's windows."""

    column: ColumnName | None = None
    """The column that makes the table a stream of events."""
    unit: TickUnit | None = None
    """What a time column of plain numbers counts. Left out: seconds, unless they are too large."""
    zone: str | None = None
    """Where hours and weekdays are read. Left out, it is the column's own zone."""
    clock: ClockSpec | None = None
    path: PathSpec | None = None
    window: WindowSpec = WindowSpec()
    J_max: NonNegative | None = None
    off_max: NonNegative | None = None
    skew_max: NonNegative | None = None
    tol_Tarr: NonNegative | None = None

    @field_validator("zone")
    @classmethod
    def _check_zone(cls, zone: str | None) -> str | None:
        try:
            return zone if zone is None else ZoneInfo(zone).key
        except (KeyError, ValueError, OSError):
            raise ValueError(f"{zone!r} is not a time zone such as 'Europe/Paris'.") from None

    @model_validator(mode="after")
    def _check_tolerances_apply(self) -> Self:
        subjects = {"J_max": "clock", "off_max": "clock", "skew_max": "clock", "tol_Tarr": "path"}
        for tolerance, subject in subjects.items():
            if getattr(self, tolerance) is not None and getattr(self, subject) is None:
                raise ValueError(f"{tolerance} has nothing to judge; add [time.{subject}].")
        return self
