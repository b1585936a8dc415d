"""`[tolerances]`, `[severity]` and `[[contracts]]`: what a release must meet."""

from typing import Annotated, Literal

from pydantic import Field

from synthgate.spec.sections import ColumnName, NonNegative, Positive, Section, Share

Severity = Literal["block", "warn", "info"]


class PartTolerances(Section):
    """Tolerances of one column, or within every level of one stratum column."""

    tv: Share | None = None
    w1: NonNegative | None = None
    covg: Share | None = None


class StratumTolerances(PartTolerances):
    """These two need more rows than most strata have, so they are judged only where given."""

    impossible: Share | None = None
    ties: NonNegative | None = None


class DisclosureTolerances(Section):
    exact_copies: Share | None = None
    near_copies: Share | None = None
    membership_inference: Share | None = None
    singling_out: Share | None = None
    linkability: Share | None = None
    attribute_inference: Share | None = None


class GatedTolerances(Section):
    """The metrics that every release is judged on. Each has a file in `metrics/gated`."""

    tv: Share = 0.10
    w1: NonNegative = 0.15
    pair_tv: Share = 0.20
    mmd: NonNegative = 0.06
    impossible: Share = 0.075
    ties: NonNegative = 0.20
    covg: Share = 0.90
    """A floor, where the others are ceilings."""


GATED_METRICS = tuple(GatedTolerances.model_fields)


class LinkTolerances(Section):
    """The contracts on rows that belong together. `metrics/links.py` defines their distance."""

    children: NonNegative = 0.20
    parent_child: NonNegative = 0.20
    next_row: NonNegative = 0.20
    first_last: NonNegative = 0.20
    siblings: NonNegative = 0.20


LINK_METRICS = tuple(LinkTolerances.model_fields)


class Tolerances(LinkTolerances, GatedTolerances):
    columns: dict[ColumnName, PartTolerances] = {}
    strata: dict[ColumnName, StratumTolerances] = {}

    analyses: Positive = 1.0
    """It multiplies what each declared analysis allows."""
    covg_count: Share | None = None
    """A floor on the share of a column's levels that are reached. It is always measured."""
    total_weight: Share = 0.10
    """How far the sum of any survey weights may be off, unless three standard errors are more."""

    # These read real rows without noise, and are judged only where a tolerance is given.
    js: NonNegative | None = None
    kl: NonNegative | None = None
    mmd2: NonNegative | None = None
    fid: NonNegative | None = None
    kid: NonNegative | None = None
    detection: Share | None = None
    utility_gap: NonNegative | None = None
    w1_interarrival: NonNegative | None = None
    autocorrelation: NonNegative | None = None
    hourly_profile: Share | None = None
    weekly_profile: Share | None = None

    disclosure: DisclosureTolerances = DisclosureTolerances()
    eps_total: NonNegative | None = None
    delta_total: Share | None = None
    U: NonNegative | None = None
    """The widest expanded uncertainty that a gated metric may have."""
    n_eff: NonNegative = 128
    r_min: Share = 0.5
    """The least share of effective rows that reweighting may leave."""
    reproducibility: Share = 0.01


class OwnContract(Section):
    id: Annotated[str, Field(min_length=1, max_length=100)]
    expression: str
    """A condition on named results, such as `tv.upper < 0.05 and epsilon <= 1`."""
    severity: Severity = "block"
    next_step: str = "Review this contract with whoever set the policy."
