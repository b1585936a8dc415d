"""The plan for a run's ε and δ: every share of them is set here.

The table in docs/privacy.md is checked against it. The generator's shares were tuned for the
distance and utility of Adult, diamonds, storms and ames at ε = 1 and 3. The others are round
numbers that leave the noise of their step small at ε = 3 and 10,000 rows.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Self

from synthgate.privacy.cost import THRESHOLD_SHARE, Cost
from synthgate.privacy.curator import Account
from synthgate.spec import Spec
from synthgate.spec.analyses import AnalysisSpec


@dataclass(frozen=True)
class Shares:
    """Of the ρ that is left when the step starts, unless it says otherwise."""

    held_out_units: float = 0.2
    """Of the units, for the disclosure tests of a run without noise."""
    judging: float = 0.16
    """For the gate, when it judges against the rows that the model learns from."""
    weighted_judging: float = 0.24
    """In its place if there are survey weights, since a heavy row raises the noise."""
    timed_judging: float = 0.21
    """In its place if there is a time column."""
    next_row: float = 0.25
    """Of the gate's ρ, for the contract on a series."""
    holdout_file: float = 0.2
    """Two files may share a unit under another spelling, so they divide one ρ."""
    row_count: float = 0.02
    """The most, of ε and of ρ. It is pure ε-DP, so a run that stops after it has spent no more."""
    thresholds: float = THRESHOLD_SHARE
    """Of δ. The rest turns ρ into ε."""

    types: float = 0.03
    code_search: float = 0.015
    code_searches: float = 0.06
    """The most that one round of searches takes."""
    code_delta: float = 0.05
    roles: float = 0.01
    combinations: float = 0.15
    events: float = 0.15
    series: float = 0.12
    """Beside it, for the autocorrelation of the other columns."""

    small_numbers: float = 0.015
    first_search: float = 0.06
    second_search: float = 0.06
    nulls: float = 0.05
    last_search: float = 0.15
    peaks: float = 0.015
    few_values: float = 0.12
    other_levels: float = 0.12
    level_counts: float = 0.05
    recount: float = 0.02
    bin_round: float = 0.035
    limits: float = 0.04
    grid_choices: float = 0.02
    grid_counts: float = 0.06
    question: float = 0.015
    """The most for one question about structure, of the ρ left once the cells are found."""
    structure: float = 0.3
    """No search for structure starts a new candidate once the searches have spent this."""
    least_for_marginals: float = 0.1
    correlations: float = 0.3
    """The most for measuring all correlations at once."""
    selection: float = 0.15
    empty_sets: float = 0.06

    linked_judging: float = 0.24
    """In the place of `judging`, where a person's rows are kept together."""
    links: float = 0.3
    """Of that, for the contracts on links."""
    ordered_column: float = 1.75
    """A column of a table with an order gets this much of the model's ρ, for 1 of any other."""
    child_cells: float = 0.65
    """Levels, bins and relations within a child's row are priced as if there were this much."""
    sequence_question: float = 0.01
    sequences: float = 0.5
    """No question about sequences is started once this share of their table's ρ has gone."""

    analyses: dict[str, float] = field(
        default_factory=lambda: {"generator": 6, "formula": 3.5, "survival": 1.5, "other": 1}
    )
    """Relative weights of the generator and of each analysis. `by` doubles that of its own."""
    weighted_analysis: float = 1.5
    """Survey weights multiply it by this."""
    answers: float = 0.6
    """The most that the analyses take together."""
    weighted_shares: float = 0.2
    """Of what the analyses leave, for each column's shares under survey weights."""
    weights: float = 0.09
    """Kept back before either, for the bound on survey weights and their total."""
    curvature: float = 0.12
    early_step: float = 0.12
    residuals: float = 0.04
    """These three are of one analysis. The rest takes its last step."""
    number_lengths: float = 0.4
    vector_lengths: float = 0.22
    """Of each sum of an analysis, for the histogram that sets its bound."""

    gate: dict[str, int] = field(
        default_factory=lambda: {
            "rows": 1,
            "tv": 3,
            "w1": 6,  # It has five times the sensitivity of the others.
            "w1 check": 2,
            "pair_tv": 2,
            "mmd": 4,  # It has the tightest tolerance.
            "mmd check": 1,
            "impossible": 3,
            "ties": 6,  # One row with a rare outcome moves it far.
            "covg": 1,
            "naming": 2,
        }
    )
    """Relative weights among the gate's statistics."""
    level_count: float = 0.03
    """Of the gate's ρ, for the coverage by count of levels."""
    second_look: float = 0.5
    weighted_second_look: float = 0.75
    """Of each distance's own weight, for a look at all the unsettled ones together."""
    unmet_naming: int = 5
    """How many times more goes on naming the worst part of a contract that is not met."""
    link_counting: float = 0.15
    link_naming: float = 0.08
    link_second_look: float = 0.7
    """Of what a link's count of lines and the naming leave."""
    other_metric: int = 2
    w1_scale: float = 0.25
    """Of w1's own weight, where the noise is so slight that the real spread can be measured."""

    def weight_of(self, analysis: AnalysisSpec) -> float:
        return self.analyses.get(analysis.kind, self.analyses["other"])

    def kept_back(self, spec: Spec) -> tuple[float, float, float]:
        """Of the fit's ρ: for the analyses, for survey weights, and for the weighted shares."""
        weight = sum(self.weight_of(each) * (2 if each.by else 1) for each in spec.analyses)
        weight *= self.weighted_analysis if spec.evaluation.weights else 1
        answers = min(weight / (weight + self.analyses["generator"]), self.answers)
        if spec.evaluation.weights is None:
            return answers, 0.0, 0.0
        rest = 1 - self.weights
        return rest * answers, self.weights, rest * (1 - answers) * self.weighted_shares


SHARES = Shares()
_FILE = "holdout file"
"""Not the side `holdout`, which the accountants take to share no unit with `training`."""


@dataclass(frozen=True)
class BudgetPlan:
    """One run's ε and δ, and the accounts that its curators spend from."""

    epsilon: float
    delta: float
    training: Account
    holdout: Account
    composition: str
    judging: float = SHARES.judging
    weights_rho: float = 0.0
    """About what a fit spends on survey weights, and what the gate does on those of a holdout."""

    @property
    def has_noise(self) -> bool:
        return math.isfinite(self.epsilon)

    @property
    def counting(self) -> float:
        """The ε of the row counts, which is all that a run spends if it stops after them."""
        return self.training.epsilon + self.holdout.epsilon

    @property
    def gate_rho(self) -> float:
        return self.holdout.rho or self.judging * self.training.rho

    def suiting(self, spec: Spec) -> Self:
        """With more for the gate, if it has links, a series or survey weights to judge."""
        if not self.has_noise:
            return self
        if spec.has_links:
            return replace(self, judging=SHARES.linked_judging)
        if spec.evaluation.weights is None:
            return replace(self, judging=SHARES.timed_judging) if spec.time.column else self
        training, holdout = self.training, self.holdout
        rho = training.rho + holdout.rho
        if training.rho and holdout.rho:
            gate_rho = (SHARES.weighted_judging + SHARES.weights) * rho
            training, holdout = (
                replace(training, rho=rho - gate_rho),
                replace(holdout, rho=gate_rho),
            )
        return replace(
            self,
            training=training,
            holdout=holdout,
            judging=SHARES.weighted_judging,
            weights_rho=SHARES.weights * (1 - SHARES.weighted_judging) * rho,
        )

    @classmethod
    def exact(cls) -> Self:
        """For curators without noise."""
        accounts = Account("training", math.inf), Account("holdout", math.inf)
        return cls(math.inf, 0.0, *accounts, "none: the run is not differentially private")

    @classmethod
    def of(cls, epsilon: float, delta: float, *, fits: bool, has_holdout: bool) -> Self:
        """For a run that reads one table, is given a second one, or only gates a model."""
        cost, thresholds = Cost.of_run(epsilon, delta), SHARES.thresholds * delta
        # ε-DP gives ε²/2-zCDP (Bun and Steinke 2016).
        counting = min(SHARES.row_count * epsilon, math.sqrt(2 * SHARES.row_count * cost.rho))
        rho = cost.rho - counting**2 / 2
        if not fits:
            training, holdout = Account("training", 0.0), Account(_FILE, rho, 0.0, counting)
            return cls(epsilon, delta, training, holdout, "zCDP, with the model's cost added")
        if has_holdout:
            gate_rho = SHARES.holdout_file * rho
            training = Account("training", rho - gate_rho, thresholds, counting / 2)
            holdout = Account(_FILE, gate_rho, 0.0, counting / 2)
            return cls(epsilon, delta, training, holdout, "zCDP, summed over the two tables")
        training = Account("training", rho, thresholds, counting)
        return cls(epsilon, delta, training, Account(_FILE, 0.0), "zCDP, summed")
