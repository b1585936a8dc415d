"""What a release was asked to do, checked in full before anything is spent."""

import math
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from synthgate.data.arguments import whole_number
from synthgate.data.measurement_units import conversion_log
from synthgate.data.parsing import companions
from synthgate.data.schema import Table
from synthgate.data.source import Source
from synthgate.data.types import Types
from synthgate.errors import InputError
from synthgate.gate.advice import COMFORT, rounded_up
from synthgate.gate.contracts.decision import check_policy
from synthgate.gate.contracts.own import metrics_used
from synthgate.gate.error_budgets import check_scenarios
from synthgate.gate.noisy import noise_of, rows_needed
from synthgate.gate.scopes import EXACT_METRICS, Scope, scopes_of, severity_of
from synthgate.io.reading import TableLike
from synthgate.io.registry import origin_format
from synthgate.io.writing import check_writable
from synthgate.ledger.balance import ROW, unit_key
from synthgate.metrics.request import Against
from synthgate.model.model import Model
from synthgate.privacy.budget import SHARES
from synthgate.spec import Spec
from synthgate.storage import is_same_file
from synthgate.timing.time_base import TimeBase, time_base
from synthgate.workflow.answers import measured
from synthgate.workflow.checks.proposed import ProposedRun
from synthgate.workflow.pipeline import Pipeline
from synthgate.workflow.real_table import RealTable
from synthgate.workflow.related.checks import check_all, require_other_people
from synthgate.workflow.related.tables import RelatedTables


@dataclass(frozen=True)
class ReleasePlan:
    real: RealTable
    rows: int | None
    holdout: Source | RelatedTables | None
    model: Model | None
    synthetic: Source | None
    time_base: TimeBase | None

    @property
    def fits(self) -> bool:
        return self.model is None and self.synthetic is None

    @property
    def splits(self) -> bool:
        """Whether rows are held out of the fit, which only the disclosure tests need."""
        return self.fits and self.holdout is None and not self.real.budget.has_noise

    @property
    def against(self) -> Against:
        return "table" if self.holdout is None else "population"

    @property
    def training_share(self) -> float:
        return 1 - SHARES.held_out_units if self.splits else 1.0

    @property
    def pipeline(self) -> Pipeline:
        return Pipeline(
            self.real.spec,
            self.real.seed,
            self.time_base,
            is_split=self.splits,
            against=self.against,
            weights_rho=self.real.budget.weights_rho,
        )

    @property
    def proposed(self) -> ProposedRun:
        real, account, tie_noise = self.real, self.real.budget.training, 0.0
        if self.against == "table" and real.budget.has_noise:
            account = replace(account, rho=account.rho - real.budget.gate_rho)
            tie_noise = noise_of("ties", self.scopes, *self._for_one_table)
        return ProposedRun(
            real.source,
            real.counted(real.curator),
            real.spec,
            account,
            training_share=self.training_share,
            rows=self.rows,
            holdout=self.holdout if isinstance(self.holdout, Source) else None,
            synthetic=self.synthetic,
            model=self.model,
            seed=real.seed,
            tie_noise=tie_noise,
            rows_needed=self.rows_needed(self.against) if real.budget.has_noise else 0,
        )

    @property
    def most_rows(self) -> float:
        """That the release's file can hold. It has the format of the real table."""
        return origin_format(self.real.source.origin).max_rows or math.inf

    @property
    def scopes(self) -> list[Scope]:
        """Those that can be measured with privacy noise."""
        return [scope for scope in scopes_of(self.real.spec) if scope.is_gated]

    @property
    def _for_one_table(self) -> tuple[float, int]:
        """About the ρ that judges it, and what one unit adds to the rows that are counted."""
        real = self.real
        if not real.spec.has_links:
            return real.budget.gate_rho, real.max_rows or 1
        tables = len(real.related.layout.private) if real.related else 1
        return (1 - SHARES.links) * real.budget.gate_rho / tables, 1

    def too_few_rows(self, judged: float) -> str | None:
        """Why no synthetic table could pass the private gate on that many real rows."""
        needed = self.rows_needed(self.against)
        if judged >= needed:
            return None
        kind = "" if self.against == "table" else "held-out "
        rows = "people" if self.real.spec.has_links else "rows"
        return (
            f"So few {rows} cannot settle the contracts: at ε = {self.real.budget.epsilon:g} no "
            f"table under about {rounded_up(needed):,} {kind}{rows} can pass, and one with few "
            f"columns usually passes from about {self.rows_that_usually_pass:,}. Use more {rows}, "
            "or a larger ε if the ledger has room for one."
        )

    @property
    def rows_that_usually_pass(self) -> int:
        return rounded_up(COMFORT * self.rows_needed(self.against))

    def rows_needed(self, against: Against) -> int:
        """Fewer real rows cannot pass the private gate, however good the synthetic ones."""
        types = self.model.types if self.model else self.real.types
        has_numbers = any(stored is None or stored.is_ordered for stored in types.values())
        needed = rows_needed(self.scopes, *self._for_one_table, against)
        binding = (
            rows
            for scope, rows in needed.items()
            if _blocks(scope, self.real.spec) and (has_numbers or scope.metric != "w1")
        )
        return max(binding, default=0)


def check_options(
    real: object, *, no_dp: bool, rows: object, model: object, synthetic: object, holdout: object
) -> None:
    if model is not None and synthetic is not None:
        raise InputError("Give --model or --synthetic, not both.")
    if model is not None and holdout is None:
        raise InputError("--model needs --holdout: real rows that the model was not fitted on.")
    if real is holdout or is_same_file(real, holdout):
        raise InputError("--holdout is the same table as REAL: it must hold other rows.")
    if synthetic is not None and not no_dp:
        raise InputError(
            "--synthetic needs --no-dp: another tool's rows have no ε that we can prove."
        )
    if synthetic is not None and rows is not None:
        raise InputError("--rows cannot go with --synthetic, whose rows are released as they are.")


def plan_release(
    real: RealTable,
    *,
    rows: int | None,
    model: Model | None,
    synthetic: TableLike | None,
    holdout: TableLike | None,
) -> ReleasePlan:
    if real.related and (model is not None or synthetic is not None):
        raise InputError(
            "--model and --synthetic are for one table. For related ones, fit and gate in one "
            "release, or judge another tool's with `synthgate evaluate`."
        )
    if model is not None:
        real = _for_model(real, model)
    spec = real.spec
    check_policy(spec)
    if real.related is None:
        check_scenarios(spec, real.types)
    conversion_log(spec.columns)
    if real.budget.has_noise:
        refuse_exact_metrics(spec)
    for source in real.related.sources.values() if real.related else [real.source]:
        check_writable(source.origin)
    given = None if synthetic is None else real.open_other(synthetic, is_real=False)
    plan = ReleasePlan(
        real,
        None if rows is None else whole_number(rows, "--rows", least=1),
        None if holdout is None else real.open_holdout(holdout),
        model,
        given,
        time_base(spec),
    )
    is_limited = math.isfinite(plan.most_rows)
    asked = given.count() if given and is_limited else plan.rows or 0
    if asked > plan.most_rows:
        raise InputError(
            f"The release is in the real table's format, and a file ending in "
            f"{real.source.origin.extension} holds {plan.most_rows:,} rows, not {asked:,}: ask for "
            "fewer, or give the real table as CSV or Parquet."
        )
    return plan


def check_rows(plan: ReleasePlan) -> Types | None:
    """The refusals that read exact rows. It gives the types that a run without noise may use."""
    real = plan.real
    # A synthetic table's own sampling error counts against it. Under a sixth of the held-out rows
    # that are needed, that error alone is about the tolerance, even for a column of coin flips.
    needed = plan.rows_needed("population") if real.budget.has_noise else 0
    if plan.rows is not None and plan.rows < needed / 6:
        raise InputError(
            f"--rows {plan.rows} is too few to meet the tolerances: ask for about "
            f"{rounded_up(COMFORT * needed):,}, or widen them."
        )
    if isinstance(plan.holdout, RelatedTables):
        require_other_people(real, plan.holdout)
    return check_all(real, plan.proposed)


def check_space(plan: ReleasePlan, *places: Path) -> None:
    """Refuse rows that cannot fit where they are written, even at one bit for each cell."""
    needed = (plan.rows or 0) * len(plan.real.types) // 8
    for place in places:
        existing = next(each for each in (place, *place.absolute().parents) if each.exists())
        # Some shares report no size at all.
        if (disk := shutil.disk_usage(existing)).total and disk.free <= needed:
            raise InputError(
                f"There is no room for the release in {existing}, which has {disk.free:,} bytes "
                "free: make room, or ask for fewer --rows."
            )


def _for_model(real: RealTable, model: Model) -> RealTable:
    """The table narrowed to the model's columns."""
    paid = model.provenance
    if real.budget.has_noise and math.isinf(paid.epsilon):
        raise InputError("This model was fitted without differential privacy, so it needs --no-dp.")
    for name in model.types.keys() - companions(model.types).keys() - real.types.keys():
        raise InputError(f"The model has the column {name!r}, which is missing or dropped here.")
    if unit_key(real.spec.privacy.unit_column or ROW) != unit_key(paid.unit):
        raise InputError(
            f"The model's privacy unit is {paid.unit!r}, and the gate's must be too: pass --unit "
            f"{paid.unit}, or fit a model for this unit."
        )
    declared = [name for name in model.types if real.spec.column(name).placeholder]
    unheeded = [name for name in declared if name not in model.placeholders]
    unheeded += [
        name
        for name, length in Table.declared(real.types, real.spec).prefixes.items()
        if model.prefixes.get(name) != length
    ]
    if unheeded:
        raise InputError(
            f"The model was not fitted with the spec's placeholder or prefix for {unheeded[0]!r}: "
            "fit it again with this spec."
        )
    for analysis in real.spec.analyses if real.budget.has_noise else ():
        measured(analysis, model, real.spec)
    dropped = tuple(name for name in real.source.names if name not in model.types)
    return replace(real, spec=real.spec.model_copy(update={"drop": dropped}))


def refuse_exact_metrics(spec: Spec) -> None:
    blocking = [scope.metric for scope in scopes_of(spec) if _blocks(scope, spec)]
    for metric in EXACT_METRICS:
        if metric in (*blocking, *metrics_used(spec)):
            raise InputError(
                f"A private release cannot judge {metric}, which reads real rows without noise: "
                "take it out of the policy, or set its tolerance's [severity] to warn or info."
            )


def _blocks(scope: Scope, spec: Spec) -> bool:
    return severity_of(spec, scope.contract_id, scope.name) == "block"
