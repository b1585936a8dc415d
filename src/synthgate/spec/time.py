"""`[time]`: the event time column, the clock, the propagation path and the monitor's windows."""

from datetime import datetime
from typing import Annotated, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import Field, StrictInt, field_validator, model_validator

from synthgate.spec.sections import ColumnName, NonNegative, Positive, Section, Share

TickUnit = Literal["s", "ms", "us", "ns"]
Readings = tuple[StrictInt | float | datetime, ...]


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
