"""The six components from stated covariances and sensitivities (S40E-2 to S40E-6)."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from synthgate.data.arguments import finite_array, non_negative_array, one_number
from synthgate.data.types import Floats
from synthgate.errors import InputError, suggestion
from synthgate.uncertainty.combining import with_component
from synthgate.uncertainty.coverage import Reporting, expanded_estimate
from synthgate.uncertainty.delta import Inputs, propagate_linearly, split_covariance
from synthgate.uncertainty.estimate import COMPONENTS, Component, ErrorBudget, Estimate
from synthgate.uncertainty.weights import evaluate_weight_effective

# Per component: its equation, the key of a metric's sensitivity, and the key of the covariance.
_LINEAR = {
    "model": ("S40E-2", "J_theta", "Sigma_theta"),
    "dp": ("S40E-4", "J_x", "dp_config"),
    "align": ("S40E-5", "J_T", "align_info"),
    "env": ("S40E-1", "J_c", "env_cov"),
}
_, _SENSITIVITIES, _COVARIANCES = zip(*_LINEAR.values(), strict=True)
_REPORT_KEYS = ("hat_theta", "metrics_raw", "correlations", *_COVARIANCES)
_METRIC_KEYS = ("value", "g", "unit", "variance", "n_eff", "weights", "u_eval", *_SENSITIVITIES)


def propagate_uncertainty_synth(
    report_in: Mapping[str, Any], coverage: float = 0.95
) -> dict[str, Estimate]:
    """Each metric of `metrics_raw` with its budget, u_c and U.

    `report_in` may hold `hat_theta` and `Sigma_theta`, `dp_config`, `align_info`, `env_cov`, and
    `correlations` between components. A metric is a function of θ, or a mapping with its `value`
    (a number or an Estimate) or `g`, its sensitivities `J_theta`, `J_x`, `J_T` and `J_c`, its
    `variance` with `n_eff` or `weights`, `u_eval` and `unit`. See docs/uncertainty.md.
    """
    _check_keys(report_in, _REPORT_KEYS, "report_in")
    metrics = report_in.get("metrics_raw")
    if not isinstance(metrics, Mapping) or not metrics:
        raise InputError("report_in needs metrics_raw, a mapping from names to metrics.")
    return {
        name: _propagate_metric(name, each, report_in, coverage) for name, each in metrics.items()
    }


def _propagate_metric(
    name: str, given: Any, report: Mapping[str, Any], coverage: float
) -> Estimate:
    metric = given if isinstance(given, Mapping) else {"g" if callable(given) else "value": given}
    _check_keys(metric, _METRIC_KEYS, f"The metric {name!r}")
    estimate = _starting_estimate(name, metric, report, coverage)
    sources = _stated_components(name, metric)
    for component, (equation, sensitivity, source) in _LINEAR.items():
        if report.get(source) is None or estimate.err_budget[component].value is not None:
            continue
        if sensitivity not in metric:
            raise InputError(
                f"{source} is given, so the metric {name!r} needs {sensitivity}, its sensitivity "
                "to that; give 0 if it has none."
            )
        slopes = np.atleast_1d(finite_array(metric[sensitivity], sensitivity)).ravel()
        u = _linear_uncertainty(slopes, source, report[source])
        details = {"equation": equation, sensitivity: slopes.tolist()}
        sources[component] = Component("analytic", u, details)
    if not sources and all(part.value is None for _, part in estimate.err_budget.items()):
        raise InputError(f"The metric {name!r} has no source of uncertainty; give at least one.")

    correlation = _correlations(report.get("correlations") or {})
    for component, added in sources.items():
        held = np.array([part.value or 0.0 for _, part in estimate.err_budget.items()])
        place = COMPONENTS.index(component)
        if held[place]:
            raise InputError(f"The metric {name!r} already has u_{component}; do not add it twice.")
        covariance = float((added.value or 0.0) * correlation[place] @ held)
        estimate = with_component(estimate, component, added, covariance=covariance)
    if isinstance(metric.get("value"), Estimate) or estimate.method != "analytic":
        return estimate
    n_eff = estimate.err_budget.sampling.details.get("n_eff")
    budget = replace(estimate.err_budget, allowance=0.0)  # A stated u_eval is no bias.
    return expanded_estimate(
        estimate.value, budget, coverage=coverage, unit=estimate.unit, n_eff=n_eff
    )


def _starting_estimate(
    name: str, metric: Mapping[str, Any], report: Mapping[str, Any], coverage: float
) -> Estimate:
    value, unit = metric.get("value"), metric.get("unit", "1")
    if isinstance(value, Estimate):
        return value
    if value is not None:
        number = one_number(finite_array(value, name), name)
        return expanded_estimate(number, ErrorBudget(), coverage=coverage, unit=unit)
    if "g" not in metric or report.get("hat_theta") is None or report.get("Sigma_theta") is None:
        raise InputError(f"The metric {name!r} needs a value, or g, hat_theta and Sigma_theta.")
    inputs = Inputs.of(
        report["hat_theta"], report["Sigma_theta"], names=("hat_theta", "Sigma_theta")
    )
    return propagate_linearly(inputs, metric["g"], Reporting(coverage, unit, "model"))


def _stated_components(name: str, metric: Mapping[str, Any]) -> dict[str, Component]:
    stated = {}
    if "variance" in metric:
        if "weights" in metric:
            n_eff = evaluate_weight_effective(metric["weights"]).n_eff_weights
        elif not (n_eff := _non_negative(metric.get("n_eff", 0), "n_eff")):
            raise InputError(f"The metric {name!r} has a variance, so it needs n_eff or weights.")
        u = math.sqrt(_non_negative(metric["variance"], "variance") / n_eff)
        stated["sampling"] = Component("analytic", u, {"equation": "S40E-3", "n_eff": n_eff})
    if "u_eval" in metric:
        u = _non_negative(metric["u_eval"], "u_eval")
        stated["eval"] = Component("analytic", u, {"source": "stated"})
    return stated


def _linear_uncertainty(slopes: Floats, source: str, given: Any) -> float:
    """√(J·Σ·Jᵀ). One number for Σ is the variance of every input."""
    if not slopes.any():
        return 0.0
    cov = finite_array(_covariance(source, given), source)
    if not cov.ndim:
        return math.sqrt(_non_negative(cov, source)) * math.hypot(*slopes)
    if cov.shape == slopes.shape:
        return math.hypot(*slopes * np.sqrt(non_negative_array(cov, source)))
    return Inputs.of(slopes, cov, names=("J", source)).combined_uncertainty(slopes)[0]


def _covariance(source: str, given: Any) -> Any:
    def field(key: str) -> Any:
        return given.get(key) if isinstance(given, Mapping) else getattr(given, key, None)

    if source == "dp_config":
        if field("Sigma_dp") is not None:
            return field("Sigma_dp")
        if field("sigma_dp") is not None:
            return non_negative_array(field("sigma_dp"), "sigma_dp") ** 2
        raise InputError("dp_config needs Sigma_dp or sigma_dp; see dp_accounting_and_variance.")
    if source == "align_info":
        if field("u_T_arr") is not None:
            return _non_negative(field("u_T_arr"), "u_T_arr") ** 2
        if field("u_jitter") is None or field("delta_form") is None:
            raise InputError("align_info needs u_T_arr, or u_jitter and delta_form.")
        jitter, delta_form = (_non_negative(field(key), key) for key in ("u_jitter", "delta_form"))
        return jitter**2 + delta_form**2 / 3
    return given


def _correlations(stated: Mapping[tuple[str, str], float]) -> Floats:
    matrix = np.eye(len(COMPONENTS))
    for pair, correlation in stated.items():
        if len(pair) != 2 or len(set(pair) & set(COMPONENTS)) != 2:
            raise InputError(f"{pair!r} is not a pair of the components {', '.join(COMPONENTS)}.")
        first, second = map(COMPONENTS.index, pair)
        matrix[first, second] = matrix[second, first] = correlation
    return split_covariance(matrix, len(matrix), "correlations")[1]


def _non_negative(value: Any, name: str) -> float:
    return one_number(non_negative_array(value, name), name)


def _check_keys(given: Any, known: tuple[str, ...], owner: str) -> None:
    if not isinstance(given, Mapping):
        raise InputError(f"{owner} must be a mapping, not {type(given).__name__}.")
    for key in given:
        if key not in known:
            raise InputError(f"{owner} has the unknown key {key!r}.{suggestion(str(key), known)}")
