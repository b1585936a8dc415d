"""How one run's ε and δ are divided. docs/privacy.md gives the argument."""

import math
from dataclasses import dataclass

from synthgate.privacy.curator import Account
from synthgate.privacy.zcdp import zcdp_budget
from synthgate.workflow.intake import Intake

COUNT_SHARE = 0.02
"""Of ε, for the row count. It is pure ε-DP, so a run that stops after it has spent no more."""

_GATE_SHARE_OF_TWO_FILES = 0.2


@dataclass(frozen=True)
class Allocation:
    epsilon: float
    delta: float
    training: Account
    holdout: Account
    composition: str

    @classmethod
    def of(cls, intake: Intake, *, fits: bool = True, has_holdout: bool = False) -> "Allocation":
        """For a run that splits one table, is given a second one, or only gates a model."""
        if not intake.private:
            exact = Account("training", math.inf), Account("holdout", math.inf)
            return cls(math.inf, 0.0, *exact, "none: the run is not differentially private")
        epsilon, delta = intake.spec.privacy.epsilon, intake.spec.privacy.delta
        counting = COUNT_SHARE * epsilon
        # Half of δ turns ρ into ε, and half pays for the thresholds on levels.
        rho = zcdp_budget(epsilon - counting, delta / 2)
        if not fits:
            training, holdout = Account("training", 0.0), Account("holdout", rho, 0.0, counting)
            return cls(epsilon, delta, training, holdout, "zCDP; the model's ε and δ are added")
        if has_holdout:
            # Two files may share a unit under another spelling, so their costs add up.
            gate_rho = _GATE_SHARE_OF_TWO_FILES * rho
            training = Account("training", rho - gate_rho, delta / 2, counting / 2)
            holdout = Account("holdout", gate_rho, 0.0, counting / 2)
            return cls(epsilon, delta, training, holdout, "zCDP, summed over the two tables")
        training = Account("training", rho, delta / 2, counting)
        holdout = Account("holdout", zcdp_budget(epsilon, delta))
        composition = "zCDP on each side of a secret split, and the two sides in parallel"
        return cls(epsilon, delta, training, holdout, composition)
