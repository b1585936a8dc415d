"""Running a release with throwaway noise: nothing is paid, kept or signed.

Repeated answers average their noise away, so all of this is for the steward's eyes only.
"""

import logging
from collections import defaultdict
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean

from synthgate.data.schema import Table
from synthgate.data.types import Types
from synthgate.errors import InputError
from synthgate.gate.advice import Gap
from synthgate.gate.contracts.decision import assert_synth_contract
from synthgate.gate.evidence import Evidence, Spend
from synthgate.gate.verdict import Contract
from synthgate.progress import tracked
from synthgate.storage import scratch_folder
from synthgate.workflow.attempt import draw_from_given_model, quietly, run_attempt
from synthgate.workflow.chance import Chance, Margins, chance_of_pass
from synthgate.workflow.payment import Charge
from synthgate.workflow.plan import ReleasePlan, check_rows, check_space
from synthgate.workflow.spending import expected_spend

log = logging.getLogger(__name__)

_FEWEST = 3


@dataclass(frozen=True)
class Rehearsal:
    evidence: Evidence
    contracts: tuple[Contract, ...] = ()
    passed: bool = False
    table: Table | None = None
    error: str | None = None
    """What ended it before the gate, as it would have ended a run that had paid."""

    @property
    def blocking(self) -> list[Contract]:
        return [each for each in self.contracts if each.blocks]

    @property
    def turned_on_margins(self) -> bool:
        """Whether wide enough tolerances would have passed it."""
        gaps = [Gap.of(each) for each in self.blocking]
        return self.passed or (bool(gaps) and all(gap and gap.margin < 0 for gap in gaps))


@dataclass(frozen=True)
class Rehearsals:
    runs: tuple[Rehearsal, ...] = ()

    @cached_property
    def contracts(self) -> dict[str, list[Contract]]:
        """Each contract's results, by name."""
        found = defaultdict(list)
        for contract in (each for run in self.runs for each in run.contracts):
            found[contract.name].append(contract)
        return dict(found)

    def margins(self, name: str) -> Margins | None:
        gaps = list(filter(None, map(Gap.of, self.contracts[name])))
        if not gaps:
            return None
        estimates = filter(None, (run.evidence.metrics.get(name) for run in self.runs))
        noise = max((each.err_budget.dp.value or 0.0 for each in estimates), default=0.0)
        return Margins([gap.margin for gap in gaps], fmean(gap.raw for gap in gaps), noise)

    @cached_property
    def chance(self) -> Chance:
        if not self.runs:
            return Chance(0.0, 0.0)
        names = [name for name, each in self.contracts.items() if each[0].severity == "block"]
        return chance_of_pass(
            [run.passed for run in self.runs],
            [run.turned_on_margins for run in self.runs],
            filter(None, map(self.margins, names)),
        )


def rehearse(
    plan: ReleasePlan, charge: Charge, *, most: int, within: float, wanted: float = 0.0
) -> Rehearsals:
    """Until the chance is known to `within`, or is clearly under what is `wanted`.

    It raises InputError if the run would be refused before it spends.
    """
    with quietly():
        types = check_rows(plan)
    spend, done = expected_spend(replace(charge, real=plan.real), charge.balance()), Rehearsals()
    for number in tracked(range(most), "Rehearsing", most):
        done = Rehearsals((*done.runs, _once(plan, types, spend, number)))
        log.info("Rehearsal %d: %s", number + 1, "passed" if done.runs[-1].passed else "no pass")
        chance = done.chance
        if chance.value + chance.u < wanted or (number + 1 >= _FEWEST and chance.u <= within):
            break
    return done


def _once(plan: ReleasePlan, types: Types | None, spend: Spend, number: int) -> Rehearsal:
    real = plan.real
    plan = replace(plan, real=replace(real, budget=deepcopy(real.budget), seed=real.seed ^ number))
    with scratch_folder() as scratch, quietly():
        check_space(plan, scratch)
        drawn = draw_from_given_model(plan, scratch)
        try:
            attempt = run_attempt(plan, None, types, scratch, drawn).with_spend(spend)
        except InputError as error:
            return Rehearsal(Evidence({}), error=str(error))
    decision = assert_synth_contract(attempt.evidence, real.spec)
    return Rehearsal(attempt.evidence, decision.contracts, decision.verdict.passed, attempt.table)
