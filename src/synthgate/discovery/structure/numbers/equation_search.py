"""Finding columns that are sums, products, lines or curves of others, or a short gap from one."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np
import polars as pl
from numpy.typing import NDArray

from synthgate.data.types import Floats, Types, to_numbers
from synthgate.discovery.cells.noisy.sample import SampleRows
from synthgate.discovery.significance import CLEAR
from synthgate.discovery.structure.numbers.columns import NumberColumn, number_columns
from synthgate.discovery.structure.numbers.constants import FittedShape, fit_shape, rules_for
from synthgate.discovery.structure.numbers.equation import Equation
from synthgate.discovery.structure.numbers.shapes import Shape, fitting_rows, plausible_shapes
from synthgate.discovery.structure.search import MOST_FAILURES, StructureSearch
from synthgate.expressions.evaluation import is_false
from synthgate.expressions.solving import solved_for
from synthgate.expressions.syntax import Apply, ColumnRef, Node, columns_of, name_text

# Round numbers, not tuned.
_FEWEST_ROWS = 100
_FEWEST_SCORED, _MOST_ROWS = 3_000, 20_000
_COPIED = 0.8
"""The share of rows in which two columns must agree to be tried as copies."""
_SCORED_VALUES = 3e6
"""Rows times shapes."""
_FEW_VALUES = 12
"""With no more, a column has a cell for each value."""
_NOISE = 40.0
"""In rows, of the count that confirms an equation."""
_RANK_COST = 0.04
"""The share of rows by which an equation must beat the one that is preferred to it."""
_MOST_OUTSIDE = 0.3
"""The share of independent rows in which a derived column may pass its limits."""
_MOST_ROUNDING = 0.02
"""In spreads: a larger difference is learnt, whatever its cause."""
_NEAR = 0.25
"""In spreads: a difference that is narrower than the column's cells."""
_MOST_HEAPING, _MOST_ALONE = 0.35, 0.03

(
    _EQUAL,
    _ROUNDED,
    _NEAR_ABOVE,
    _NEAR_BELOW,
    _FAR_ABOVE,
    _FAR_BELOW,
    _OWN_NULL,
    _ALONE,
    _NEITHER,
) = range(9)


def find_equations(search: StructureSearch) -> None:
    columns = number_columns(search)
    shapes = plausible_shapes(columns) if search.sample.rows >= _FEWEST_ROWS else []
    shapes = [shape for shape in shapes if not search.fixed.issuperset(shape.columns)]
    if not shapes:
        return
    _find_copies(search, shapes)
    _find_days(search, shapes)
    sample = search.thinned(int(np.clip(_SCORED_VALUES / len(shapes), _FEWEST_SCORED, _MOST_ROWS)))
    within = min(sample.rows / 4, 20 * search.noise(_NOISE) or _FEWEST_ROWS)
    rows = sample.rows * np.array([shape.filled for shape in shapes])
    bars = rows * [shape.bar for shape in shapes]
    bars += np.minimum(_RANK_COST * rows, within / 5) * list(map(_complexity, shapes))
    # A shape that few rows have must clear the noise too.
    bars = np.maximum(bars, rows * [shape.chance for shape in shapes] + within)
    exact = sample.sealed.map(lambda kept: fitting_rows(shapes, kept.frame) - bars)
    # A line through a copy, or a timestamp's day, adds nothing to the one through its source.
    is_open = bars < rows
    for name, sources in ((r.column, {*r.inputs}) for r in search.relations if len(r.inputs) == 1):
        is_open &= [
            name not in s.columns or (len(s.terms) > 2 and not sources <= s.columns) for s in shapes
        ]
    failures = 0
    while failures < MOST_FAILURES and search.can_afford and is_open.any():
        # A column that is already explained is better left out, where its inputs will do.
        derived = {name for each in search.relations for name in each.outputs}
        uses = np.array([not derived.isdisjoint(shape.columns) for shape in shapes])
        scores = exact.map(partial(np.add, -np.minimum(_RANK_COST * rows, within / 2) * uses))
        best = search.choose(scores, np.flatnonzero(is_open), within, "choice of an equation")
        if best is None:
            return
        # The gap between two moments may be a column, and a near sum may lack a term.
        wider = np.flatnonzero(is_open & [shapes[best].columns < each.columns for each in shapes])
        if wider.size and search.can_afford:
            found = search.choose(scores, wider, within, "choice of an equation")
            best = best if found is None else found
        shape, is_open[best] = shapes[best], False
        if not _targets(search, shape):
            continue
        equation = _best_equation(search, fit_shape(search, shape))
        if equation and search.accept(equation):
            is_open &= [not shape.columns <= other.columns for other in shapes]
        else:
            failures += 1


def _find_copies(search: StructureSearch, shapes: Sequence[Shape]) -> None:
    """A column that repeats another. No window can tell it from those that are merely close."""
    pairs = [shape for shape in shapes if _may_be_copies(shape)]
    if not pairs:
        return
    sample = search.thinned(_FEWEST_SCORED)
    bars = _COPIED * sample.rows * np.array([each.terms[0].filled for each in pairs])

    def scores(kept: SampleRows) -> Floats:
        """A row adds 0 or 1 to each."""
        values = cache(lambda term: term.of(kept.frame[term.column.name]))
        return np.array([np.sum(np.equal(*map(values, each.terms))) for each in pairs]) - bars

    def attempt(shape: Shape) -> bool:
        target = _targets(search, shape)[0]
        (other,) = shape.columns - {target.name}
        copy = _equation(f"{name_text(target.name)} = {name_text(other)}", target, shape)
        found = _confirmed(search, copy, target, is_gap=False)
        # With exceptions, it may be a sum that lacks a term.
        return found is not None and found.share == 1 and search.accept(found)

    search.attempt_best(
        sample.sealed.map(scores),
        pairs,
        lambda shape: bool(_targets(search, shape)),
        attempt,
        (1 - _COPIED) * sample.rows,
        "choice of a copied column",
    )


def _may_be_copies(shape: Shape) -> bool:
    """Whether it is the difference of two columns whose own distributions are alike."""
    if shape.weights != (1, -1) or any(term.form != "plain" for term in shape.terms):
        return False
    first, second = shape.terms
    is_near = np.abs(first.quantiles - second.quantiles).mean() < _NEAR / 2 * shape.scale
    return bool(is_near) and first.column.type.kind == second.column.type.kind


def _find_days(search: StructureSearch, shapes: Sequence[Shape]) -> None:
    """A date that is a timestamp's day. No window can tell which of two close timestamps it is."""
    by_date: dict[NumberColumn, list[tuple[Equation, Shape]]] = {}
    for shape in shapes:
        kinds = {term.column.type.kind: term.column for term in shape.terms if term.is_moment}
        if len(shape.terms) == 2 and kinds.keys() == {"date", "datetime"}:
            day, moment = (name_text(kinds[kind].name) for kind in ("date", "datetime"))
            equation = _equation(f"{day} = date({moment})", kinds["date"], shape)
            by_date.setdefault(kinds["date"], []).append((equation, shape))
    for date, options in by_date.items():
        versions = [
            each for each, _ in options if search.allows(each) and date.domain.levels is None
        ]
        sample = search.thinned(_MOST_ROWS)
        rows = sample.rows * min(shape.filled for _, shape in options)
        if versions and search.can_afford:
            scores = sample.sealed.map(
                partial(_equal_rows, versions, np.array(0.8 * rows), search.types)
            )
            best = search.choose(scores, np.arange(len(versions)), rows / 20, "form of an equation")
            if best is not None and (
                found := _confirmed(search, versions[best], date, is_gap=False)
            ):
                search.accept(found)


def _complexity(shape: Shape) -> int:
    if shape.is_free:
        return 1 + any(term.is_log for term in shape.terms)
    return min(len(shape.terms) - 2, 2)


def derive_declared(search: StructureSearch, checks: Mapping[str, Node]) -> None:
    """Derive a column of each declared equation, which then holds without a repair."""
    equations = {r: n for r, n in checks.items() if isinstance(n, Apply) and n.op == "="}
    columns = {each.name: each for each in number_columns(search)} if equations else {}
    for rule, node in equations.items():
        names = columns_of(node)
        alone = [side.name for side in node.args if isinstance(side, ColumnRef)]
        targets = [columns[n] for n in names if n in columns and solved_for(node, n)]
        for target in _by_preference(targets, alone) if len(names) > 1 else ():
            equation = Equation(
                column=target.name,
                inputs=tuple(name for name in names if name != target.name),
                rule=rule,
                leaves="nothing",
                step=target.type.step,
                low=target.limits[0],
                high=target.limits[1],
                share=1.0,
                has_own_nulls=False,
            )
            if not (search.has_room_for(equation) and _is_feasible(search, equation, target)):
                continue
            derived = equation.backward(search.independent, search.types, search.rng)
            if is_false(node, derived, search.types).mean() or not derived.height:
                continue
            if target.is_nullable:
                # Rules may be many. Those that the budget cannot reach get independent nulls.
                counts, sigma = (
                    _count(search, equation, target)
                    if search.can_afford
                    else (
                        _classes(equation, target, search.types, search.independent).astype(float),
                        0.0,
                    )
                )
                equation = _with_nulls(equation, target, counts, sigma)
            search.relations.append(equation)
            break


def _targets(search: StructureSearch, shape: Shape) -> list[NumberColumn]:
    """The columns of a shape that may be derived, the best first."""
    signs = np.sign(shape.weights)
    terms = {
        term.column: np.sum(signs == sign) == 1
        for term, sign in zip(shape.terms, signs, strict=True)
        if term.form not in ("year", "modulo") and term.column.domain.levels is None
    }
    free = [each for each in terms if search.can_rewrite(each.name, shape.columns - {each.name})]
    return _by_preference(free, [each.name for each in free if terms[each]])


def _by_preference(columns: Sequence[NumberColumn], alone: Collection[str]) -> list[NumberColumn]:
    """The longest description first: a column with few values, or round ones, would lose them.

    Among near equals, one that stands `alone` on its side, and then the last in the table. A column
    with more nulls cannot give the others their values.
    """
    last = max((each.place for each in columns), default=0)

    def merit(each: NumberColumn) -> float:
        filled = each.present.size / each.values.size
        return each.nats - 10 * filled + 0.7 * (each.name in alone) + 0.3 * (each.place == last)

    return sorted(columns, key=merit, reverse=True)


def _best_equation(search: StructureSearch, fitted: FittedShape) -> Equation | None:
    shape = fitted.shape
    columns = {term.column.name: term.column for term in shape.terms}
    versions: list[Equation] = []
    costs = []
    for order, target in enumerate(_targets(search, shape)[:3]):
        seen: list[Floats] = []
        for rule in _rules(fitted, target, search.types):
            equation = _equation(rule, target, shape)
            if not _is_feasible(search, equation, target):
                continue
            made = equation.differences(search.independent, search.types)[1]
            if not any(np.allclose(made, old, 0, equation.tolerance / 100, True) for old in seen):
                versions.append(equation)
                costs.append(_RANK_COST * (2 * order + min(len(seen), 3)))
                seen.append(made)
    rows = fitted.sample.rows * shape.filled
    # Between two moments, a usual gap is only the commonest value of the gap.
    is_gap = all(term.is_moment for term in shape.terms)
    bars = rows * ((0.8 if is_gap else shape.bar / 2) + np.array(costs) / (1 + is_gap))
    scores = fitted.sample.sealed.map(partial(_equal_rows, versions, bars, search.types))
    among = np.arange(len(versions))
    best = search.choose(scores, among, 0.1 * rows, "form of an equation") if versions else None
    if best is not None:
        version = versions[best]
        if exact := _confirmed(search, version, columns[version.column], is_gap=False):
            return exact
    gap = _as_gap(search, fitted)
    return gap and _confirmed(search, gap, columns[gap.column], is_gap=True)


def _rules(fitted: FittedShape, target: NumberColumn, types: Types) -> Iterator[str]:
    """With the forms that rounding down, or the calendar, would give."""
    terms = fitted.shape.terms
    left = name_text(target.name)
    dated = [term for term in terms if term.column.type.kind in ("date", "datetime")]
    names = [name_text(term.column.name) for term in dated if term.column is not target]
    if len(names) == 2 and abs(fitted.shape.weights[-1]) > 3e7:
        end, start = names
        years = f"{left} = year({end}) - year({start})"
        yield f"{years} - (100 * month({end}) + day({end}) < 100 * month({start}) + day({start}))"
        yield years
    term = next(term for term in terms if term.column is target)
    for rule in rules_for(fitted, term, types):
        yield rule
        if target.type.kind == "integer":
            yield from (
                f"{left} = {way}({rule.removeprefix(left + ' = ')})" for way in ("floor", "ceil")
            )


def _equation(rule: str, target: NumberColumn, shape: Shape) -> Equation:
    columns = {term.column.name: term.column for term in shape.terms}
    return Equation(
        column=target.name,
        inputs=tuple(name for name in columns if name != target.name),
        rule=rule,
        leaves="nothing",
        step=target.type.step,
        low=target.limits[0],
        high=target.limits[1],
        tolerance=_tolerance(target, shape),
        sentinels={name: each.sentinels for name, each in columns.items() if each.sentinels},
        has_own_nulls=False,
    )


def _tolerance(target: NumberColumn, shape: Shape) -> float:
    """What rounding can explain, in the terms' last digits and in floats."""
    own, weight = next(
        each for each in zip(shape.terms, shape.weights, strict=True) if each[0].column is target
    )
    size = float(np.abs(target.present).max())
    rounding = shape.rounding / abs(weight) * (size if own.is_log else 1 / target.unit)
    others = max(
        t.step * abs(w) for t, w in zip(shape.terms, shape.weights, strict=True) if t is not own
    )
    # Inputs that are far finer than the column tip hardly any row to its next step.
    rounding *= shape.is_free or others > shape.rounding / 20
    rounding = min(1.01 * rounding, _MOST_ROUNDING * target.spread)
    # A coarse input cannot stand in for the digits of a fine column.
    if target.type.dtype.is_temporal() or target.type.step > 1e-5:
        return min(rounding, 2.01 * target.type.step) if target.type.step else 1e-5
    return rounding + 1e-4 * target.spread + 2e-6 * size


def _is_feasible(search: StructureSearch, equation: Equation, target: NumberColumn) -> bool:
    """Whether it keeps to the column's domain, even where a generator misses its inputs' ties."""
    value = equation.value(search.independent, search.types)
    value = value[~np.isnan(value)]
    if target.domain.levels is not None or not value.size:
        return False
    if len(equation.inputs) == 1:
        # With no tie to miss, it must give the column's own distribution.
        own = target.present
        low, high = np.quantile(own, [0.002, 0.998]) + np.array([-0.05, 0.05]) * np.ptp(own)
        if np.mean((value < low) | (value > high)) > _MOST_OUTSIDE / 3:
            return False
    return bool(np.mean((value < equation.low) | (value > equation.high)) <= _MOST_OUTSIDE)


def _equal_rows(versions: list[Equation], bars: Floats, types: Types, rows: SampleRows) -> Floats:
    """The rows that each fits, by half where they fit but for rounding. A row adds 0 to 1."""
    scores = []
    for each in versions:
        misses = np.abs(each.differences(rows.frame, types)[1])
        scores.append(np.sum(misses <= each.tolerance) + np.sum(misses <= _exactly(each)))
    return np.array(scores) / 2 - bars


def _exactly(equation: Equation) -> float:
    """What single precision may leave of an exact value. It is less than a coarse grid's step."""
    return equation.tolerance / 10


def _as_gap(search: StructureSearch, fitted: FittedShape) -> Equation | None:
    """A sum or a line that the rows only come close to.

    A product would multiply the errors of inputs that are tied, as a stone's sides are.
    """
    shape = fitted.shape
    if any(term.form != "plain" for term in shape.terms):
        return None
    # Without a constant, the remainder of a gap keeps its edge at zero.
    if not shape.is_free:
        fitted = replace(fitted, shape=replace(shape, centre=0.0))
    for target in _targets(search, shape)[:2]:
        term = next(term for term in shape.terms if term.column is target)
        rule = next(rules_for(fitted, term, search.types), None)
        if rule and not _is_heaped(target, search.rng):
            equation = _equation(rule, target, shape)
            return equation if _is_feasible(search, equation, target) else None
    return None


def _is_heaped(column: NumberColumn, rng: np.random.Generator) -> bool:
    """Whether the column has common values that a remainder would miss."""
    step, origin = column.grid
    known, values = np.array_split(column.present, 2)
    moved = values + rng.uniform(-1, 1, values.size) * max(_NEAR / 4 * column.spread, step)
    moved = origin + step * np.rint((moved - origin) / step) if step else moved
    before, after = (np.isin(each.round(9), known.round(9)).mean() for each in (values, moved))
    return bool(before - after > _MOST_HEAPING)


def _confirmed(
    search: StructureSearch,
    equation: Equation,
    target: NumberColumn,
    *,
    is_gap: bool,
) -> Equation | None:
    """The equation with what it leaves to a generator, if a count of all rows bears it out."""
    counts, sigma = _count(search, equation, target)
    applies, holds = counts[:_OWN_NULL].sum(), counts[:_NEAR_ABOVE].sum()
    above, below = counts[[_NEAR_ABOVE, _FAR_ABOVE]].sum(), counts[[_NEAR_BELOW, _FAR_BELOW]].sum()
    close = counts[:_FAR_ABOVE].sum()
    by_chance = _classes(equation, target, search.types, search.independent)
    by_chance = by_chance / max(by_chance[:_OWN_NULL].sum(), 1)
    # Of the rows that chance would not have put there, most must be on the rule or close to it.
    is_exact, is_close = (
        part - (1 + chance) / 2 * applies > 2 * sigma
        for part, chance in (
            (holds, by_chance[:_NEAR_ABOVE].sum()),
            (close, by_chance[:_FAR_ABOVE].sum()),
        )
    )
    if not (is_exact or (is_close and is_gap)) or applies < max(_FEWEST_ROWS, 8 * sigma):
        return None
    # The rows of one large unit could bear out constants that are that unit's own.
    reach = equation.tolerance if is_exact else _NEAR * target.spread
    if not search.has_support(
        lambda rows: np.abs(equation.differences(rows, search.types)[1]) <= reach
    ):
        return None
    equation = _with_nulls(equation, target, counts, sigma)
    if not _is_evident(above + below, 2 * sigma):
        is_rounded = _is_evident(counts[_ROUNDED], sigma)
        return replace(equation, share=_share(counts[_EQUAL], applies) if is_rounded else 1.0)
    if sigma and len(equation.inputs) == 1 and np.unique(target.present).size <= _FEW_VALUES:
        return None
    has_above, has_below = (_is_evident(each, 2**0.5 * sigma) for each in (above, below))
    step, origin = target.grid
    equation = replace(equation, leaves="difference", step=step, origin=origin)
    equation = replace(equation, sign=1 if not has_below else 0 if has_above else -1)
    if not is_exact:
        # Where an input is null the column is drawn with no ties, at too high a price.
        if not equation.sign and counts[_ALONE] > max(_MOST_ALONE * applies, CLEAR * sigma):
            return None
        # Without noise, regression does better for all but a gap with a sign.
        return replace(equation, tolerance=0.0, share=0.0) if sigma or equation.sign else None
    # With noise, a difference of one step is not worth a cell.
    tolerance = equation.tolerance if sigma else _exactly(equation)
    return replace(
        equation, tolerance=tolerance, share=_share(holds if sigma else counts[_EQUAL], applies)
    )


def _with_nulls(equation: Equation, target: NumberColumn, counts: Floats, sigma: float) -> Equation:
    has_own_nulls = target.is_nullable and _is_evident(counts[_OWN_NULL], sigma)
    is_alone = _is_evident(counts[_ALONE], sigma)
    alone = _share(counts[_ALONE], counts[_ALONE] + max(counts[_NEITHER], 0)) if is_alone else 0.0
    return replace(
        equation,
        leaves="flag" if has_own_nulls or target.name in equation.sentinels else "nothing",
        has_own_nulls=has_own_nulls,
        alone=alone if target.is_nullable else float(is_alone),
        own=target.codec if is_alone or target.is_nullable else None,
    )


def _count(
    search: StructureSearch, equation: Equation, target: NumberColumn
) -> tuple[Floats, float]:
    counter = partial(_classes, equation, target, search.types)
    noisy = search.count(counter, _NOISE, "rows that keep an equation")
    return noisy.values, noisy.sigma


def _classes(
    equation: Equation, target: NumberColumn, types: Types, frame: pl.DataFrame
) -> NDArray[np.intp]:
    """How many rows are of each class. A sentinel of the column is of none."""
    value, miss = equation.differences(frame, types)
    is_null, size = np.isnan(to_numbers(frame[equation.column])), np.abs(miss)
    tests = {
        _EQUAL: size <= _exactly(equation),
        _ROUNDED: size <= equation.tolerance,
        _NEAR_ABOVE: (size <= _NEAR * target.spread) & (miss > 0),
        _NEAR_BELOW: size <= _NEAR * target.spread,
        _FAR_ABOVE: miss > 0,
        _FAR_BELOW: miss < 0,
        _OWN_NULL: is_null & ~np.isnan(value),
        _ALONE: ~is_null & np.isnan(value),
        _NEITHER: is_null,
    }
    return np.bincount(
        np.select(list(tests.values()), list(tests), len(tests)), None, len(tests) + 1
    )[:-1]


def _is_evident(count: float, sigma: float) -> bool:
    return bool(count > CLEAR * sigma)


def _share(part: float, whole: float) -> float:
    return float(np.clip(np.floor(1000 * part / whole) / 1000, 0, 1))
