"""The disclosure tests: what a synthetic table gives away about the rows it was made from."""

import logging
import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from synthgate.column_names import given_names, safe_name, with_safe_names
from synthgate.data.dataset import UNIT, units_of
from synthgate.data.source import Source
from synthgate.data.target import Target
from synthgate.data.types import Indices, Mask
from synthgate.disclosure import attacks, copies
from synthgate.disclosure.encoding import EncodedRows, Encoding, Keys
from synthgate.disclosure.neighbours import Codes
from synthgate.disclosure.rarity import Rarity
from synthgate.disclosure.risk import risk_between, worst_risk
from synthgate.disclosure.rows import MetricSpace, RealNeighbours, RowSplit, dense_ids, is_among
from synthgate.disclosure.tolerances import ATTACKS, TOLERANCES
from synthgate.discovery.roles.identifiers import identifies_unit
from synthgate.discovery.schema import exact_table
from synthgate.discovery.types.exact import read_table
from synthgate.io.reading import TableLike
from synthgate.spec import Spec, SpecLike, load_spec
from synthgate.uncertainty.estimate import Estimate

log = logging.getLogger(__name__)

TARGETS = 4_000
"""The most real rows of each side that an attack by nearest neighbours is tried on. Not tuned."""
_EXACT, _NEAR = TOLERANCES["exact_copies"], TOLERANCES["near_copies"]


def assess_disclosure(
    train: TableLike,
    holdout: TableLike | None,
    synthetic: TableLike,
    *,
    seed: int = 0,
    spec: SpecLike = None,
    identifiers: Collection[str] = (),
    train_rows: int | None = None,
    refits: Sequence[tuple[Mask, pl.DataFrame]] = (),
    runs_attacks: bool = True,
) -> dict[str, Estimate]:
    """Each test's risk, from 0 (training rows fare like held-out ones) to 1.

    The real frames may be uniform samples, with `train_rows` the whole training table's length.
    `synthetic` must be whole: a sample would hide most of a leak. `identifiers` are columns that go
    out with fresh values, beside those that are recognised as such. Linkability and attribute
    inference need two columns, and are otherwise not in the result.

    Each of `refits` marks some training rows, and has a table like `synthetic` from the same
    generator fitted to all the other real rows. The attacks then use those rows as controls too.
    Without `runs_attacks`, only copies are looked for.
    """
    spec = load_spec(spec)
    if not isinstance(synthetic, Source):
        synthetic = Source.of(_frame(synthetic, spec), {})
    train, holdout = _frame(train, spec), None if holdout is None else _frame(holdout, spec)
    identifiers = list(map(safe_name, identifiers))
    schema = synthetic.partitions[0]().schema
    real = [train] if holdout is None or holdout.is_empty() else [train, holdout]
    shared = set(schema).intersection(*(table.columns for table in real)) - {UNIT}
    unmeasured = shared & {*identifiers, *exact_table(train, spec).placeholders}
    doubtful = {
        name for name in unmeasured - {*identifiers, spec.privacy.unit} if _may_be_data(name, real)
    }
    log.info("Testing what the synthetic rows disclose")

    def run_tests(unmeasured: Collection[str]) -> dict[str, Estimate]:
        names = [name for name in train.columns if name in shared and name not in unmeasured]
        left_out = [name for name in train.columns if name in unmeasured]
        if not names:
            return _not_run(TOLERANCES, "the tables share no column but identifiers")
        encoding = Encoding.of(real, schema, names, [*left_out, *_with_lone_values(train, names)])
        rows = EncodedRows.concat(synthetic.summarise(lambda frame: [encoding.encode(frame)]))
        if train.is_empty() or not len(rows.keys):
            return _not_run(TOLERANCES, "a table has no rows")
        share = train.height / (train_rows or train.height)
        unseen = [marked for marked, _ in refits]
        sides = RowSplit(_units(real, spec), train.height, len(rows.keys), share, unseen)
        others = [encoding.encode(_frame(table, spec)).codes for _, table in refits]
        risks = _risks(
            encoding, real, rows, others, sides, np.random.default_rng(seed), runs_attacks
        )
        common = {"seed": seed, "left_out": given_names(left_out)}
        return {test: replace(risk, details=risk.details | common) for test, risk in risks.items()}

    risks = run_tests(unmeasured)
    if doubtful:
        # Calling a column an identifier must hide no copy, and nor must measuring a true one.
        for test, risk in run_tests(unmeasured - doubtful).items():
            risks[test] = max(risks.get(test, risk), risk, key=partial(_severity, test))
    return risks


def _may_be_data(name: str, real: Sequence[pl.DataFrame]) -> bool:
    """Whether a column that is taken for an identifier holds measurements or common values."""
    values, others = (table[name].drop_nulls() for table in (real[0], real[-1]))
    if values.dtype.is_temporal() or (values.dtype.is_float() and (values % 1 > 0).any()):
        return True
    if len(real) == 1:
        return not identifies_unit(name) and 2 * values.is_duplicated().sum() > len(values)
    is_shared = others.cast(pl.String).is_in(values.cast(pl.String).implode())
    return 2 * is_shared.sum() > len(others)


def _severity(test: str, risk: Estimate) -> tuple[float, float]:
    """A proven leak outranks a test that could not run, and that outranks any other interval."""
    if risk.problem is not None:
        return 0.0, math.inf
    low, high = risk.interval
    is_proven = low > TOLERANCES[test] or bool(risk.details.get("verbatim_rows"))
    return is_proven * (1 + low), high


def _risks(
    encoding: Encoding,
    tables: list[pl.DataFrame],
    synthetic: EncodedRows,
    refits: Sequence[Codes],
    sides: RowSplit,
    rng: np.random.Generator,
    runs_attacks: bool,
) -> dict[str, Estimate]:
    parts, no_holdout = [encoding.encode(table) for table in tables], "no real rows were held out"
    units = sides.units[sides.is_train]
    if sides.holdout_rows and _holdout_repeats_train(encoding.normalise(tables[0]), parts, units):
        tables, parts, sides = tables[:1], parts[:1], replace(sides, units=units)
        no_holdout = "the holdout repeats training rows"
    real, rarity = EncodedRows.concat(parts), Rarity.of(encoding.normalise(*tables), sides.units)
    space = MetricSpace.of(encoding, real, synthetic)
    targets = sides.targets(2 * TARGETS if refits else TARGETS, rng)
    neighbours = RealNeighbours.of(space, sides, targets)
    distinctive = rarity.distinctive_rows(space, neighbours)
    equal = copies.equal_rows(real.keys, synthetic.keys, rarity, sides, distinctive)
    # Where real rows cannot be equal, their spacing would make any equal row look like a copy.
    counts_equal = not rarity.lacks_duplicates
    close = copies.close_rows(space, sides, neighbours, rng, counts_equal=counts_equal)
    whole_rows, near = _copied_rows(equal, real.keys, synthetic.keys), close.risk(_NEAR)
    exact = _exact_copies(whole_rows, real, synthetic, sides, space.names)
    risks = {"exact_copies": exact, "near_copies": near}
    if not runs_attacks:
        return risks
    if not sides.holdout_rows:
        return risks | _not_run(ATTACKS, no_holdout)
    if not all(risk.details["has_control"] for risk in (whole_rows, near)):
        return risks | _not_run(ATTACKS, "the synthetic table copies held-out rows too")
    spaces = [space, *(replace(space, synthetic=codes) for codes in refits)]
    risks["membership_inference"] = attacks.membership_inference(spaces, sides, targets, neighbours)
    risks["singling_out"] = attacks.singling_out(spaces, sides, rng)
    if len(space.names) > 1:
        secrets = np.arange(len(space.names))
        risks["linkability"] = attacks.linkability(spaces, sides, targets)
        risks["attribute_inference"] = attacks.attribute_inference(spaces, sides, targets, secrets)
    return risks


def _not_run(tests: Collection[str], problem: str) -> dict[str, Estimate]:
    return {test: Estimate.invalid(problem) for test in tests}


def _with_lone_values(train: pl.DataFrame, names: Sequence[str]) -> list[str]:
    """The text and whole-number columns in which enough values are one row's to show a leak."""
    return [
        values.name
        for values in train.select(names)
        if (values.dtype.is_integer() or values.dtype in (pl.String, pl.Categorical, pl.Enum))
        and values.n_unique() > _EXACT * len(values)
    ]


def _exact_copies(
    whole_rows: Estimate,
    real: EncodedRows,
    synthetic: EncodedRows,
    sides: RowSplit,
    measured: Collection[str],
) -> Estimate:
    """The worst of whole rows, and of single columns' values.

    In the `measured` columns chance matches may be many, so only a proven leak counts.
    """
    risks = {Target(): whole_rows}
    for name, values in real.identifiers.items():
        # An account number or the like is one person's, however many rows have it.
        owners = replace(sides, units=dense_ids(values)) if identifies_unit(name) else sides
        matches = copies.equal_identifiers(values, synthetic.identifiers[name], owners)
        if name not in measured:
            risks[Target((name,))] = matches.risk(_EXACT)
        elif sides.holdout_rows and (leak := matches.proven_leak(_EXACT)):
            risks[Target((name,))] = leak
    # The worst by its interval may be another part, whose risk is no more than chance.
    verbatim = max(risk.details.get("verbatim_rows", 0) for risk in risks.values())
    worst = worst_risk(risks)
    return replace(worst, details=worst.details | {"verbatim_rows": verbatim})


def _copied_rows(matches: copies.Matches, real: Keys, synthetic: Keys) -> Estimate:
    """A table of the same rows, each as often, is a copy even if no single row is distinctive."""
    risk, sides = matches.risk(_EXACT), matches.sides
    is_as_long = len(synthetic) in (sides.train_rows, len(real))
    if not (is_as_long and np.array_equal(np.sort(real[: len(synthetic)]), np.sort(synthetic))):
        return risk
    details = risk.details | {"is_the_real_table": True}
    return risk_between(1, 1, raw=1, u=0, units=len(np.unique(sides.units)), details=details)


def _holdout_repeats_train(
    columns: Sequence[pl.Series], parts: Sequence[EncodedRows], units: Indices
) -> bool:
    """Whether the holdout copies training rows. They would hide their copies in a third table."""
    train, holdout = parts
    most = _NEAR * len(holdout.keys)
    if is_among(train.keys, holdout.keys).sum() <= most:
        return False
    sides = RowSplit(units, len(units), len(holdout.keys))
    matches = copies.equal_rows(train.keys, holdout.keys, Rarity.of(columns, units), sides)
    return matches.excess(sides.is_train) > most


def _units(real: Sequence[pl.DataFrame], spec: Spec) -> Indices:
    """A number for each row's unit. Units of different tables differ."""
    units: list[Indices] = []
    for table in real:
        named = (spec.privacy.unit_column, spec.evaluation.cluster)
        declared = [name for name in named if name in table.columns and UNIT not in table.columns]
        owners = table[str(declared[0])] if declared else pl.Series(units_of(table))
        units.append(sum(map(len, units)) + dense_ids(owners))
    return np.concatenate(units)


def _frame(table: TableLike, spec: Spec) -> pl.DataFrame:
    return with_safe_names(table if isinstance(table, pl.DataFrame) else read_table(table, spec))
