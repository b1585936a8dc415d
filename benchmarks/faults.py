"""How often `impossible` and `ties` fail a planted fault, and pass fresh rows.

    python -m benchmarks.faults [--trials N] [--rows N] [WORD ...]

Each trial draws the real and the synthetic rows afresh. The private gate has the share of ε = 3
that a default release gives it. Words pick the faults whose name holds any of them.
"""

import argparse
from collections.abc import Callable, Sequence

import numpy as np
import polars as pl

import synthgate as sg
from benchmarks.harness import print_table
from synthgate.data.dataset import Dataset
from synthgate.data.source import Source
from synthgate.gate.evidence import Evidence
from synthgate.gate.noisy import noisy_results
from synthgate.gate.scopes import scopes_of
from synthgate.gate.verdict import Contract
from synthgate.gate.whole_table import between_tables
from synthgate.metrics.request import Against, Request
from synthgate.privacy.budget import SHARES, BudgetPlan
from synthgate.privacy.curator import Account, Curator
from synthgate.spec.policy import GATED_METRICS
from synthgate.uncertainty.estimate import Estimates

Fault = Callable[[pl.DataFrame, np.random.Generator], pl.DataFrame]
GATES = ("private gate", "exact gate", "exact, to the population")
_TOWNS, _STATES = 120, 12


def stays(rows: int, rng: np.random.Generator, smokers: float = 0.5) -> pl.DataFrame:
    """Patients are admitted on weekdays. Smokers die ten times as often as the others."""
    admitted = 18_001 + 7 * rng.integers(260, size=rows) + rng.integers(5, size=rows)
    town, smoker = rng.integers(_TOWNS, size=rows), rng.random(rows) < smokers
    net, tax = rng.lognormal(5, 0.6, rows).round(2), rng.lognormal(3, 0.5, rows).round(2)
    is_tested = rng.random(rows) < 0.7
    return pl.DataFrame(
        {
            "admitted": pl.Series(admitted).cast(pl.Date),
            "town": np.char.add("town ", town.astype(str)),
            "net": net,
            "smoker": np.where(smoker, "yes", "no"),
            "ward": rng.choice(["a", "b", "c", "d"], rows, p=[0.44, 0.3, 0.2, 0.06]),
            "discharged": pl.Series(admitted + rng.geometric(0.2, rows)).cast(pl.Date),
            "state": np.char.add("state ", (town % _STATES).astype(str)),
            "tax": tax,
            "died": rng.random(rows) < np.where(smoker, 0.1, 0.01),
            "total": (net + tax).round(2),
            "pulse": np.where(is_tested, rng.normal(75, 12, rows).round(), np.nan),
            "dose": np.where(is_tested, 25 * rng.integers(1, 200, rows), np.nan),
            "hours": np.where(rng.random(rows) < 0.15, 40, rng.normal(40, 10, rows)),
        },
        nan_to_null=True,
    )


def _in_some(share: float, **changes: pl.Expr) -> Fault:
    def fault(frame: pl.DataFrame, rng: np.random.Generator) -> pl.DataFrame:
        is_hit = pl.Series(rng.permutation(frame.height) < share * frame.height)
        return frame.with_columns(
            **{name: pl.when(is_hit).then(new).otherwise(name) for name, new in changes.items()}
        )

    return fault


def _shuffled(name: str) -> Fault:
    return lambda frame, rng: frame.with_columns(frame[name].gather(rng.permutation(frame.height)))


def _blurred(name: str, reach: float) -> Fault:
    return lambda frame, rng: frame.with_columns(
        frame[name] + rng.uniform(-reach, reach, frame.height)
    )


_STATE = pl.col("state").str.slice(6).cast(pl.Int64)
_OTHER_STATE = pl.format("state {}", (_STATE + 1 + pl.row_index() % (_STATES - 1)) % _STATES)
FAULTS: dict[str, tuple[str, Fault]] = {
    "a tenth end before they start": (
        "impossible",
        _in_some(0.1, admitted=pl.col("discharged"), discharged=pl.col("admitted")),
    ),
    "a tenth are in the wrong state": ("impossible", _in_some(0.1, state=_OTHER_STATE)),
    "a sum is broken in a tenth": ("impossible", _in_some(0.1, total=pl.col("total") + 1)),
    "a sum is broken in every row": ("impossible", _shuffled("tax")),
    "mortality is shuffled, half smoke": ("ties", _shuffled("died")),
    "mortality is shuffled, a tenth smoke": ("ties", _shuffled("died")),
    "a 6% level is lost": ("impossible", lambda frame, _: frame.filter(pl.col("ward") != "d")),
    "a 5% level is invented": ("impossible", _in_some(0.05, ward=pl.lit("e"))),
    "whole numbers are blurred": ("impossible", _blurred("pulse", 0.5)),
    "a point mass is smeared": ("impossible", _blurred("hours", 0.5)),
    "a grid is lost": ("impossible", _in_some(1, dose=pl.col("dose") + pl.row_index() % 25 - 12)),
    "nulls come apart": ("impossible", _shuffled("dose")),
    "a tenth are admitted on a Sunday": (
        "impossible",
        _in_some(0.1, admitted=pl.col("admitted").dt.truncate("1w").dt.offset_by("-1d")),
    ),
}
"""By name, the contract that must catch it and the change to fresh rows."""


def tables(name: str, rows: int, rng: np.random.Generator) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Real rows, and fresh ones with the fault of that name, if there is one."""
    real, fresh = (stays(rows, rng, 0.1 if "a tenth smoke" in name else 0.5) for _ in range(2))
    return real, FAULTS[name][1](fresh, rng) if name in FAULTS else fresh


def private_gate(real: pl.DataFrame, synthetic: pl.DataFrame, against: Against) -> Estimates:
    spec = sg.load_spec(None)
    plan = BudgetPlan.of(3.0, 1e-9, fits=True, has_holdout=against == "population")
    rho = plan.gate_rho * (1 - SHARES.level_count)
    curator = Curator(Dataset.of(Source.of(real, {})), Account("holdout", rho))
    return noisy_results(curator, synthetic, scopes_of(spec), Request(spec, 0, against)).estimates


def judged(
    real: pl.DataFrame, synthetic: pl.DataFrame, metrics: Sequence[str]
) -> dict[str, dict[str, Contract]]:
    """The contracts of those metrics under each gate."""
    exact = sg.measure_fidelity(real, synthetic, metrics)
    points = {name: between_tables(each) for name, each in exact.items()}
    found = private_gate(real, synthetic, "table"), points, exact
    return {
        gate: {
            contract.name: contract
            for contract in sg.assert_synth_contract(Evidence(estimates)).contracts
            if contract.name in metrics
        }
        for gate, estimates in zip(GATES, found, strict=True)
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--rows", type=int, default=20_000)
    options, lines = parser.parse_args(), []
    for number, name in enumerate(["fresh rows", *FAULTS]):
        if options.words and not any(word in name for word in options.words):
            continue
        rng, counts = np.random.default_rng(number), {}
        metrics = [FAULTS[name][0]] if name in FAULTS else list(GATED_METRICS)
        for _ in range(options.trials):
            for gate, contracts in judged(*tables(name, options.rows, rng), metrics).items():
                if name in FAULTS:
                    is_right = contracts[FAULTS[name][0]].result == "fail"
                else:
                    is_right = not any(each.blocks for each in contracts.values())
                counts[gate] = counts.get(gate, 0) + is_right
        lines.append((name, "fail" if name in FAULTS else "pass", *counts.values()))
    print_table(("synthetic rows", f"must, of {options.trials}", *GATES), lines)


if __name__ == "__main__":
    main()
