"""Synthetic data with error bars that hold, privacy accounting and signed releases."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Each name is imported on first use, so that the command line starts without NumPy or Polars.
_EXPORTS = {
    "disclosure.assess": ["assess_disclosure"],
    "errors": ["BudgetExceededError", "InputError", "SynthgateError"],
    "fidelity.measure": ["measure_fidelity"],
    "gate.contracts.decision": ["assert_synth_contract"],
    "gate.verification": ["verify"],
    "generators.model": ["Model", "load_model"],
    "generators.reweighting": ["map_quantiles", "reweight"],
    "generators.streaming": ["stream"],
    "privacy.accounting": ["calibrate_noise", "dp_accounting_and_variance", "privacy_accounting"],
    "privacy.ledger": ["Ledger"],
    "spec": ["load_spec"],
    "tables.reading": ["read_table"],
    "tables.units": ["check_dim"],
    "timing.base": ["align_timepath_for_uncertainty", "enforce_timepath_baseline"],
    "timing.clock": ["map_tau_to_ts"],
    "uncertainty.bootstrap": ["bootstrap_metrics"],
    "uncertainty.estimate": ["Estimate"],
    "uncertainty.manifest": ["emit_uncertainty_manifest"],
    "uncertainty.modalities": ["median_of_means"],
    "uncertainty.posterior": ["posterior_pushforward"],
    "uncertainty.propagation": ["propagate_uncertainty"],
    "uncertainty.synthesis": ["propagate_uncertainty_synth"],
    "uncertainty.weights": ["evaluate_weight_effective", "weighted_mean"],
    "workflow.evaluate": ["evaluate"],
    "workflow.fit": ["fit"],
    "workflow.inference": ["estimate_population", "estimate_together"],
    "workflow.monitor": ["Monitor"],
    "workflow.release": ["release"],
    "workflow.watch": ["watch"],
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names}

__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'synthgate' has no attribute {name!r}")
    return getattr(import_module(f"synthgate.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
