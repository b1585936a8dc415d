"""What a release was asked to do, checked in full before anything is spent."""

import math
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from synthgate.data.codes import companions
from synthgate.data.measurement_units import conversion_log
from synthgate.data.origin import WORKBOOKS
from synthgate.data.parsing import parse_frame
from synthgate.data.prefixes import prefixes_of
from synthgate.data.source import Source
from synthgate.discovery.roles.identifiers import identifier_columns
from synthgate.discovery.types.exact import check_readable, conformed, matched
from synthgate.errors import InputError
from synthgate.gate.advice import rounded_up
from synthgate.gate.contracts.decision import check_policy
from synthgate.gate.contracts.own import metrics_used
from synthgate.gate.error_budgets import check_scenarios, without_keys
from synthgate.gate.noisy import rows_needed
from synthgate.gate.scopes import EXACT_METRICS, GATE_METRICS, Scope, scopes_of, severity_of
from synthgate.io.reading import TableLike, open_table
from synthgate.io.workbook import MAX_ROWS as SHEET_ROWS
from synthgate.io.writing import check_extension
from synthgate.ledger.balance import ROW, BudgetBalance, Entry, is_unnamed, unit_key
from synthgate.ledger.ledger import Ledger, Receipt
from synthgate.model.checks import check_plan
from synthgate.model.model import Model
from synthgate.privacy.budget import SHARES, BudgetPlan
from synthgate.spec import Spec
from synthgate.storage import is_same_file
from synthgate.timing.base import TimeBase, time_base
from synthgate.uncertainty.checks import whole_number
from synthgate.workflow.checks.columns import check_columns, check_given_rows
from synthgate.workflow.checks.feasibility import require_feasible
from synthgate.workflow.checks.holdout import require_unseen
from synthgate.workflow.fit import check_fit
from synthgate.workflow.intake import Intake

# Tables pass comfortably at about this multiple of the size below which none can.
_COMFORT = 3
_ROWS_TO_CHECK = 20_000


@dataclass(frozen=True)
class ReleasePlan:
    intake: Intake
    budget: BudgetPlan
    rows: int | None
    holdout: Source | None
    model: Model | None
    synthetic: Source | None
    time_base: TimeBase | None

    @property
    def fits(self) -> bool:
        return self.model is None and self.synthetic is None

    @property
    def splits(self) -> bool:
        return self.fits and self.holdout is None

    @property
    def training_share(self) -> float:
        return 1 - SHARES.held_out_units if self.splits else 1.0

    @property
    def unit(self) -> str:
        return self.intake.unit_column or ROW

    @property
    def most_rows(self) -> float:
        """That the release's file can hold. It has the format of the real table."""
        return SHEET_ROWS if self.intake.table.origin.extension in WORKBOOKS else math.inf

    @property
    def scopes(self) -> list[Scope]:
        """Those that can be measured with privacy noise."""
        return [scope for scope in scopes_of(self.intake.spec) if scope.metric in GATE_METRICS]

    def too_few_rows(self, held_out: float) -> str | None:
        """Why no synthetic table could pass the private gate on that many held-out rows."""
        needed = self.held_out_rows_needed()
        if held_out >= needed:
            return None
        scale, kind = (1 / SHARES.held_out_units, "") if self.splits else (1, "held-out ")
        return (
            f"So few rows cannot settle the contracts: at ε = {self.budget.epsilon:g} no "
            f"table under about {rounded_up(needed * scale):,} {kind}rows can pass, and about "
            f"{rounded_up(_COMFORT * needed * scale):,} usually do. Use more rows, or wider "
            "tolerances (--dry-run recommends some); a larger ε helps only a little."
        )

    def held_out_rows_needed(self) -> int:
        """Fewer held-out rows cannot pass the private gate, however good the synthetic ones."""
        types = self.model.types if self.model else self.intake.types
        has_numbers = any(stored is None or stored.is_ordered for stored in types.values())
        needed = rows_needed(self.scopes, self.budget.holdout.rho, self.intake.max_rows or 1)
        binding = (
            rows
            for scope, rows in needed.items()
            if _blocks(scope, self.intake.spec) and (has_numbers or scope.metric != "w1")
        )
        return max(binding, default=0)

    def standing(self, ledger: Ledger) -> BudgetBalance:
        """Before this run, with a given model counted."""
        return ledger.standing(*self._table, unit=self.unit, model=self._model_spend)

    def require_room(self, ledger: Ledger) -> BudgetBalance:
        return ledger.require_room(
            *self._table, *self._cost, unit=self.unit, model=self._model_spend
        )

    def spend(self, ledger: Ledger, run: str) -> Receipt:
        return ledger.spend(
            *self._table,
            *self._cost,
            "release",
            run,
            unit=self.unit,
            max_rows=self.intake.max_rows,
            model=self._model_spend,
        )

    @property
    def _table(self) -> tuple[str | None, list[str]]:
        return self.intake.spec.name, self.intake.table.names

    @property
    def _cost(self) -> tuple[float, float]:
        return self.budget.epsilon, self.budget.delta

    @property
    def _model_spend(self) -> Entry | None:
        if self.model is None:
            return None
        paid = self.model.provenance
        return Entry(
            0,
            "",
            "external",
            (paid.dataset,) if paid.dataset and not is_unnamed(paid.dataset) else (),
            epsilon=paid.epsilon,
            delta=paid.delta,
            note=paid.run or "",
            unit=paid.unit,
            max_rows=paid.max_rows,
        )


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


def placed_order(
    intake: Intake,
    *,
    rows: int | None,
    model: Model | None,
    synthetic: TableLike | None,
    holdout: TableLike | None,
) -> ReleasePlan:
    if model is not None:
        intake = _for_model(intake, model)
    spec = intake.spec
    check_policy(spec)
    check_scenarios(spec, intake.types)
    conversion_log(spec.columns)
    if intake.private:
        _refuse_exact_metrics(spec)
    given = None
    if synthetic is not None:
        given = matched(open_table(synthetic, spec, scheduler=intake.scheduler), intake.types)
        check_readable(given, spec)
    check_extension(f"synthetic{intake.table.origin.extension}")
    order = ReleasePlan(
        intake,
        intake.budget(fits=model is None, has_holdout=holdout is not None),
        None if rows is None else whole_number(rows, "--rows", least=1),
        None if holdout is None else intake.opened(holdout),
        model,
        given,
        time_base(spec),
    )
    is_limited = math.isfinite(order.most_rows)
    asked = given.summarise(len) if given and is_limited else order.rows or 0
    if asked > order.most_rows:
        raise InputError(
            f"The release is a workbook, as the real table is, and a sheet holds {SHEET_ROWS:,} "
            f"rows, not {asked:,}: ask for fewer, or give the real table as CSV or Parquet."
        )
    return order


def check_rows(order: ReleasePlan) -> None:
    """The refusals that need an exact pass over the rows. Only the steward sees them."""
    intake = order.intake
    # A synthetic table's own sampling error counts against it. Under a sixth of the held-out rows
    # that are needed, that error alone is about the tolerance, even for a column of coin flips.
    needed = order.held_out_rows_needed() if intake.private else 0
    if order.rows is not None and order.rows < needed / 6:
        raise InputError(
            f"--rows {order.rows} is too few to meet the tolerances: ask for about "
            f"{rounded_up(_COMFORT * needed):,}, or widen them."
        )
    if order.fits:
        types = check_fit(intake, order.budget, kept=order.training_share)
        require_feasible(intake, types, draws=True, rows=order.rows)
    else:
        types = intake.check_cells(intake.table.select(intake.types))
    if order.synthetic is not None:
        check_plan(types, intake.spec, private=False, unit_column=intake.unit_column)
        check_columns(intake, types, order.budget.training, fits=False)
        replaced = identifier_columns(parse_frame(intake.sample, types), intake.spec)
        for frame in conformed(order.synthetic, types, intake.spec).frames():
            check_given_rows(frame, types, intake.spec, replaced)
    if order.model is not None:
        model = without_keys(order.model)
        drawn = model.draw(_ROWS_TO_CHECK, np.random.default_rng(intake.seed)).frame
        check_given_rows(drawn, model.types, intake.spec, model.not_modelled)
    if order.holdout is not None:
        require_unseen(intake, order.holdout, types)


def check_space(order: ReleasePlan, *places: Path) -> None:
    """Refuse rows that cannot fit where they are written, even at one bit for each cell."""
    needed = (order.rows or 0) * len(order.intake.types) // 8
    for place in places:
        existing = next(each for each in (place, *place.absolute().parents) if each.exists())
        # Some shares report no size at all.
        if (disk := shutil.disk_usage(existing)).total and disk.free <= needed:
            raise InputError(
                f"There is no room for the release in {existing}, which has {disk.free:,} bytes "
                "free: make room, or ask for fewer --rows."
            )


def _for_model(intake: Intake, model: Model) -> Intake:
    """The intake narrowed to the model's columns."""
    paid = model.provenance
    if intake.private and math.isinf(paid.epsilon):
        raise InputError("This model was fitted without differential privacy, so it needs --no-dp.")
    for name in model.types.keys() - companions(model.types).keys() - intake.types.keys():
        raise InputError(f"The model has the column {name!r}, which is missing or dropped here.")
    if unit_key(intake.unit_column or ROW) != unit_key(paid.unit):
        raise InputError(
            f"The model's privacy unit is {paid.unit!r}, and the gate's must be too: pass --unit "
            f"{paid.unit}, or fit a model for this unit."
        )
    declared = [name for name in model.types if intake.spec.column(name).placeholder]
    unheeded = [name for name in declared if name not in model.not_modelled]
    unheeded += [
        name
        for name, length in prefixes_of(intake.spec).items()
        if model.prefixes.get(name) != length
    ]
    if unheeded:
        raise InputError(
            f"The model was not fitted with the spec's placeholder or prefix for {unheeded[0]!r}: "
            "fit it again with this spec."
        )
    dropped = tuple(name for name in intake.table.names if name not in model.types)
    return replace(intake, spec=intake.spec.model_copy(update={"drop": dropped}))


def _refuse_exact_metrics(spec: Spec) -> None:
    blocking = [scope.metric for scope in scopes_of(spec) if _blocks(scope, spec)]
    for metric in EXACT_METRICS:
        if metric in (*blocking, *metrics_used(spec)):
            raise InputError(
                f"A private release cannot judge {metric}, which reads real rows without noise: "
                "take it out of the policy, or set its tolerance's [severity] to warn or info."
            )


def _blocks(scope: Scope, spec: Spec) -> bool:
    return severity_of(spec, scope.contract_id, scope.name) == "block"
