"""I40-203: the uncertainty of g(x), by whichever method suits what is known of x."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from synthgate.data.arguments import finite_array, float_array, whole_number
from synthgate.data.measurement_units import check_dim, conversion
from synthgate.errors import InputError, suggestion
from synthgate.uncertainty.bootstrap import Band, UserTable, bootstrap_metrics
from synthgate.uncertainty.coverage import Reporting
from synthgate.uncertainty.delta import Inputs, propagate_linearly
from synthgate.uncertainty.estimate import Estimate
from synthgate.uncertainty.posterior import Formula, only_entry, posterior_pushforward

_TAGS = {
    "delta": "analytic",
    "analytic": "analytic",
    "bootstrap": "bootstrap",
    "bayes": "posterior",
    "posterior": "posterior",
}


def propagate_uncertainty(
    x: Any,
    method: str = "delta",
    *,
    g: Formula | None = None,
    cov: Any = None,
    u: Any = None,
    dof: Any = None,
    units: Sequence[str] | None = None,
    weights: Any = None,
    strata: Any = None,
    clusters: Any = None,
    block: int | Literal["auto"] | None = None,
    band: Band | None = None,
    B: int = 1_000,
    S: int = 100_000,
    seed: int = 0,
    coverage: float = 0.95,
    unit: str | None = None,
    component: str | None = None,
) -> Estimate:
    """g(x) with its uncertainty. `g` takes one vector and returns one number.

    - `delta` or `analytic`: `x` is values, with a covariance `cov` or standard uncertainties `u`,
      and perhaps `dof` and `units`; or rows of repeated observations; or a list of Estimates. If g
      is far from linear, `S` Monte Carlo draws are used instead and the method is `posterior`.
    - `bootstrap`: `x` is rows, and `g` (by default the mean) is a statistic of them. The other
      options are those of `bootstrap_metrics`.
    - `bayes` or `posterior`: `x` is draws or a distribution, as for `posterior_pushforward`.

    `unit` is the unit of the result, and `component` the entry of the budget that it fills.
    """
    if method not in _TAGS:
        raise InputError(
            f"method must be delta, bootstrap or bayes, not {method!r}."
            f"{suggestion(str(method), _TAGS)}"
        )
    tag = _TAGS[method]
    if g is not None and not callable(g):
        raise InputError(f"g must be a function of one vector, not {type(g).__name__}.")
    analytic = _without_none(cov=cov, u=u, dof=dof, units=units)
    resampling = _without_none(
        weights=weights, strata=strata, clusters=clusters, block=block, band=band
    )
    for owner, options in (("delta", analytic), ("bootstrap", resampling)):
        if options and tag != _TAGS[owner]:
            raise InputError(f"{', '.join(options)} applies to method {owner!r}, not {method!r}.")
    seed = whole_number(seed, "seed", 0)
    component = component or ("model" if tag == "posterior" else "sampling")
    reporting = Reporting(coverage, unit or "1", component)

    if tag == "posterior":
        return posterior_pushforward(x, g, S, seed, **vars(reporting))
    if tag == "bootstrap":
        metrics = {"g": g or np.mean}
        return bootstrap_metrics(_rows(x, g), metrics, B, seed, **resampling, **vars(reporting))[
            "g"
        ]
    inputs, formula = Inputs.of(x, cov, u, dof), g or only_entry
    if units is None:
        return propagate_linearly(inputs, formula, reporting, S, seed)
    # P40E-5. Dimensions are checked away from x, where an input of zero would hide a wrong scale.
    found = check_dim(formula, units, unit, at=(inputs.values + inputs.u).tolist())
    change = conversion(found, unit or found)
    reporting = replace(reporting, unit=change.target)
    estimate = propagate_linearly(
        inputs, lambda v: formula(v) * change.scale + change.offset, reporting, S, seed
    )
    log = {"check_dim": "pass", "units": list(units), "conversion": vars(change).copy()}
    return replace(estimate, details=estimate.details | log)


def _rows(x: Any, g: Formula | None) -> Any:
    """A table as it is, and anything else as an array, since g takes a vector."""
    rows = UserTable.of(x)
    if rows.is_table:
        if g is None:
            raise InputError("x is a table; give g, the statistic of its rows.")
        return rows.table
    array = np.asarray(rows.table)
    if array.dtype.kind == "f":
        finite_array(array, "x")
    return array if g is not None else float_array(array, "x")


def _without_none(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}
