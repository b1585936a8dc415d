"""The time base of a data set: its clock, its path, and the uncertainty that they bring."""

import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from synthgate.discovery.types.exact import read_table
from synthgate.errors import InputError, suggestion
from synthgate.io.reading import TableLike
from synthgate.spec import Spec
from synthgate.timing.arrival import Arrival, arrival_along
from synthgate.timing.clock import Clock, declared_clock, fit_clock
from synthgate.uncertainty.estimate import Estimate

log = logging.getLogger(__name__)

_PAIRS, _PAIR_UNITS = ("tau_mono", "ts"), ("tau_unit", "ts_unit")
_DECLARED = ("offset", "skew", "J")
_PATH, _PATH_UNITS = ("ell", "n_eff", "c_ref"), ("ell_unit", "c_ref_unit")
_KEYS = _PAIRS + _PAIR_UNITS + _DECLARED + _PATH + _PATH_UNITS


@dataclass(frozen=True)
class TimeBase:
    """Times are in seconds. The plain values are None where the clock or the path is absent."""

    clock: Clock | None
    arrival: Arrival | None
    u_T_arr: float
    """S40E-5: √(u_jitter² + delta_form²/3)."""
    offset: float | None = None
    skew: float | None = None
    J: float | None = None
    T_arr_form1: float | None = None
    T_arr_form2: float | None = None
    delta_form: float | None = None


def named_estimates(clock: Clock | None, path: Arrival | None) -> dict[str, Estimate]:
    """The estimates behind a time base's plain values."""
    named = {"offset": clock.offset, "skew": clock.skew, "J": clock.J} if clock else {}
    if path:
        named |= {"T_arr_form1": path.form1, "T_arr_form2": path.form2}
        named["delta_form"] = path.delta_form
    return named


def enforce_timepath_baseline(ds_syn: TableLike | None, ref: Mapping[str, Any]) -> TimeBase:
    """I40-204: fit the clock, and compute both forms of the arrival time.

    `ref` holds a clock (`tau_mono` and `ts`, or else `offset`, `skew` and `J`), a path (`ell`,
    `n_eff` and `c_ref`), or both. A value that is text names a column of `ds_syn`. Units other
    than seconds and metres go in `tau_unit`, `ts_unit`, `ell_unit` and `c_ref_unit`.
    """
    given = _with_columns(ds_syn, ref)
    clock = arrival = None
    if pairs := _all_or_none(given, _PAIRS, _PAIR_UNITS):
        clock = fit_clock(**pairs)
        _warn_of_faults(clock)
    if declared := _all_or_none(given, _DECLARED):
        if clock:
            raise InputError("Give either tau_mono and ts, or offset, skew and J, but not both.")
        clock = declared_clock(**declared)
    if path := _all_or_none(given, _PATH, _PATH_UNITS):
        arrival = arrival_along(**path)
    if not (clock or arrival):
        raise InputError("Give a clock (tau_mono and ts), a path (ell, n_eff and c_ref), or both.")
    values = {name: each.value for name, each in named_estimates(clock, arrival).items()}
    u_jitter = clock.jitter.value if clock else 0.0
    u_form = values.get("delta_form", 0.0) / math.sqrt(3)
    return TimeBase(clock, arrival, math.hypot(u_jitter, u_form), **values)


def align_timepath_for_uncertainty(ds: TableLike | None, sync_ref: Mapping[str, Any]) -> TimeBase:
    """Both arrival times, `delta_form`, and `u_T_arr`, from which `u_align` follows (S40E-5).

    The arguments are those of `enforce_timepath_baseline`, whose result holds all of these.
    """
    return enforce_timepath_baseline(ds, sync_ref)


def time_base(spec: Spec) -> TimeBase | None:
    """The time base that a spec declares. It is public, since it reads none of the real rows."""
    parts = [part for part in (spec.time.clock, spec.time.path) if part]
    ref = {key: value for part in parts for key, value in part if value is not None}
    if file := ref.pop("file", None):
        return enforce_timepath_baseline(spec.folder / file, ref | {key: key for key in _PAIRS})
    return enforce_timepath_baseline(None, ref) if ref else None


def _with_columns(table: TableLike | None, ref: Mapping[str, Any]) -> dict[str, Any]:
    """`ref` with columns in place of their names."""
    if not isinstance(ref, Mapping):
        raise InputError(f"The reference must be a dictionary, not {type(ref).__name__}.")
    for key in ref.keys() - _KEYS:
        raise InputError(f"The reference has an unknown key {key!r}.{suggestion(str(key), _KEYS)}")
    given = {key: value for key, value in ref.items() if value is not None}
    named = [key for key in _PAIRS + _PATH if isinstance(given.get(key), str)]
    columns = read_table(table).to_dict() if named and table is not None else {}
    for key in named:
        name = given[key]
        if name not in columns:
            raise InputError(f"There is no column {name!r} for {key}.{suggestion(name, columns)}")
        given[key] = columns[name]
    return given


def _all_or_none(
    given: Mapping[str, Any], required: tuple[str, ...], optional: tuple[str, ...] = ()
) -> dict[str, Any]:
    """Settings that belong together: all of them, or none."""
    present = [key for key in required if key in given]
    missing = [key for key in required if key not in given]
    if present and missing:
        raise InputError(f"{present[0]} is given without {' and '.join(missing)}.")
    return {key: given[key] for key in required + optional if present and key in given}


def _warn_of_faults(clock: Clock) -> None:
    if clock.steps or clock.outliers:
        log.warning(
            "The clock has %d step(s) and %d run(s) of outliers, the first at tau_mono = %.9g s. "
            "They count in J, and not in the offset or the skew.",
            len(clock.steps),
            len(clock.outliers),
            min([step.tau for step in clock.steps] + [run.start for run in clock.outliers]),
        )
