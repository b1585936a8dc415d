"""The disclosure tests: what a synthetic table gives away about the rows it was made from."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from synthgate.disclosure import attacks, copies
from synthgate.disclosure.neighbours import Indices
from synthgate.disclosure.risk import risk_between, worst_of
from synthgate.disclosure.rows import (
    Columns,
    Sides,
    Space,
    Spacing,
    numbered,
    row_keys,
    stacked,
    stacked_text,
)
from synthgate.disclosure.tolerances import REMEDIES, TOLERANCES
from synthgate.privacy.curator import UNIT
from synthgate.spec import Spec, SpecLike, load_spec
from synthgate.tables.identifiers import identifier_columns, identifies_unit
from synthgate.uncertainty.estimate import Estimate

log = logging.getLogger(__name__)

TARGETS = 4_000
"""The most real rows of each side that an attack by nearest neighbours is tried on."""
WHOLE_ROWS = "(whole rows)"
_ATTACKS = ("membership_inference", "singling_out", "linkability", "attribute_inference")


def assess_disclosure(
    train: pl.DataFrame,
    holdout: pl.DataFrame | None,
    synthetic: pl.DataFrame,
    *,
    seed: int = 0,
    spec: SpecLike = None,
    identifiers: Collection[str] = (),
    train_rows: int | None = None,
    synthetic_rows: int | None = None,
) -> dict[str, Estimate]:
    """Each test's risk, from 0 (training rows fare like held-out ones) to 1.

    `identifiers` adds to the columns that are recognised as such. If a frame is a uniform sample,
    `train_rows` or `synthetic_rows` is the whole table's length, and the risks of copies allow for
    it. Linkability and attribute inference need two columns, and are otherwise not in the result.
    """
    spec = load_spec(spec)
    real = [train] if holdout is None or holdout.is_empty() else [train, holdout]
    tables = [*real, synthetic]
    shared = [n for n in train.columns if n != UNIT and all(n in t.columns for t in tables)]
    recognised = identifier_columns(train, spec)
    left_out = [name for name in shared if name in identifiers or name in recognised]
    names = [name for name in shared if name not in left_out]
    if train.is_empty() or synthetic.is_empty() or not names:
        problem = "the tables have no rows, or share no column but identifiers"
        return {test: Estimate.invalid(problem) for test in TOLERANCES}

    log.info("Testing what the synthetic rows disclose")
    problem = "no real rows were held out"
    if len(real) == 2 and _overlap(real, names, spec):
        real, tables, problem = [train], [train, synthetic], "the holdout repeats training rows"
    sides = Sides(
        _units(real, spec),
        train.height,
        synthetic.height,
        train.height / (train_rows or train.height),
        synthetic.height / (synthetic_rows or synthetic.height),
    )
    columns = {name: stacked(name, tables) for name in names}
    labels = {name: stacked_text(name, tables) for name in left_out}
    risks = _risks(columns, labels, sides, np.random.default_rng(seed), problem)
    common = {"seed": seed, "left_out": left_out}
    return {
        test: replace(risk, details=risk.details | common | {"remedy": REMEDIES[test]})
        for test, risk in risks.items()
    }


def _risks(
    columns: Columns,
    labels: Columns,
    sides: Sides,
    rng: np.random.Generator,
    why_no_holdout: str,
) -> dict[str, Estimate]:
    space = Space.of(columns, len(sides.units))
    targets = sides.targets(TARGETS, rng)
    spacing = Spacing.of(space, sides, targets)
    close = copies.close_rows(space, sides, spacing, TOLERANCES["near_copies"], rng)
    risks = {
        "exact_copies": _exact_copies(columns, labels, sides),
        "near_copies": close.risk(sides, TOLERANCES["near_copies"]),
    }
    if not sides.holdout_rows:
        return risks | {test: Estimate.invalid(why_no_holdout) for test in _ATTACKS}
    of_rows = risks["exact_copies"].parts["columns"][WHOLE_ROWS], risks["near_copies"]
    if any("control" in risk.details for risk in of_rows):
        problem = "the synthetic table copies held-out rows too, so they are no control"
        return risks | {test: Estimate.invalid(problem) for test in _ATTACKS}
    risks["membership_inference"] = attacks.membership_inference(space, sides, targets, spacing)
    risks["singling_out"] = attacks.singling_out(space, sides, rng)
    if len(columns) > 1:
        secrets = np.arange(len(columns))
        risks["linkability"] = attacks.linkability(space, sides, targets)
        risks["attribute_inference"] = attacks.attribute_inference(space, sides, targets, secrets)
    return risks


def _exact_copies(columns: Columns, labels: Columns, sides: Sides) -> Estimate:
    """The worst of whole rows, and of each column of identifiers or free text."""
    tolerance = TOLERANCES["exact_copies"]
    risks = {WHOLE_ROWS: copies.equal_rows(columns, sides, tolerance).risk(sides, tolerance)}
    if _is_the_real_table(columns, sides):
        details = risks[WHOLE_ROWS].details | {"is_the_real_table": True}
        units = len(np.unique(sides.units))
        risks[WHOLE_ROWS] = risk_between(1, 1, raw=1, u=0, units=units, details=details)
    for name, values in labels.items():
        owners = sides
        if identifies_unit(name):
            # Such a value is one person's, however many rows have it.
            owners = replace(sides, units=numbered(values[: len(sides.units)]))
        risks[name] = copies.equal_identifiers(values, owners, tolerance).risk(owners, tolerance)
    return worst_of(risks)


def _is_the_real_table(columns: Columns, sides: Sides) -> bool:
    """The same rows, each as often: a copy, even if no single row is distinctive."""
    if sides.synthetic_rows not in (sides.train_rows, len(sides.units)):
        return False
    keys = row_keys(columns.values())
    real, synthetic = keys[: sides.synthetic_rows], keys[len(sides.units) :]
    return np.array_equal(np.sort(real), np.sort(synthetic))


def _overlap(real: Sequence[pl.DataFrame], names: Sequence[str], spec: Spec) -> bool:
    """Whether the holdout copies training rows. They would hide their copies in a third table."""
    train, holdout = real
    sides = Sides(_units([train], spec), train.height, holdout.height)
    columns, tolerance = {name: stacked(name, real) for name in names}, TOLERANCES["exact_copies"]
    excess = copies.equal_rows(columns, sides, tolerance).exceed_chance(sides.is_train)
    return excess > TOLERANCES["near_copies"] * holdout.height


def _units(real: Sequence[pl.DataFrame], spec: Spec) -> Indices:
    """A number for each row's unit. Units of different tables differ."""
    units, offset = [], 0
    for table in real:
        named = (UNIT, spec.privacy.unit, spec.evaluation.cluster)
        column = next((name for name in named if name in table.columns and name != "row"), None)
        numbers = np.arange(table.height) if column is None else numbered(table.get_column(column))
        units.append(offset + numbers)
        offset += table.height
    return np.concatenate(units)
