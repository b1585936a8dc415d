"""Fitting a generator of children: cells, what runs across rows, relations, and then the model."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import polars as pl

from synthgate.codec.cells import Cells, LevelCells, NumberCells
from synthgate.codec.parts import ColumnPart
from synthgate.codec.table import Codec
from synthgate.data.dataset import PARENT, UNIT
from synthgate.data.joining import in_sequence
from synthgate.data.schema import Column, Table
from synthgate.data.sequences import Sequences
from synthgate.data.types import ColumnType, Floats, Indices, is_ordered, type_of
from synthgate.discovery.cells.discover import discover_cells
from synthgate.discovery.cells.exact.cells import exact_cells
from synthgate.discovery.cells.exact.sample import OpenSample
from synthgate.discovery.cells.noisy.cells import noisy_new_cells
from synthgate.discovery.cells.noisy.histogram import NoisyCounts
from synthgate.discovery.cells.noisy.sample import SealedSample
from synthgate.discovery.cells.noisy.searches import NoisyCells
from synthgate.discovery.cells.result import DiscoveredCells
from synthgate.discovery.sequences.course import (
    FIRST,
    LATER,
    STEP,
    Course,
    Gap,
    Limit,
    Term,
)
from synthgate.discovery.sequences.questions import Questions
from synthgate.discovery.sequences.searches import CourseSearch, constant_columns, equal_columns
from synthgate.discovery.structure.discover import Given, Structure, discover_structure
from synthgate.expressions.syntax import Node, columns_of
from synthgate.generators.linked.children import ChildGenerator
from synthgate.generators.linked.factors import Factors
from synthgate.generators.linked.modes import cut_between_modes
from synthgate.generators.linked.nesting import nestings, with_classes
from synthgate.generators.linked.network import SequenceNetwork
from synthgate.generators.linked.pilot import Pilot
from synthgate.generators.linked.private import PrivateFit
from synthgate.generators.linked.schedules import in_rank_order, scheduled_by
from synthgate.generators.linked.tally import Tally
from synthgate.generators.linked.variables import Attribute, Steps, context_cells
from synthgate.generators.linked.walk import Walk
from synthgate.generators.marginal.marginals import Axis, runs
from synthgate.limits import FEWEST_UNITS
from synthgate.privacy.budget import SHARES
from synthgate.privacy.curator import Curator
from synthgate.spec.sections import StructureSpec

logger = logging.getLogger(__name__)

# Round numbers, which bound the time and memory of a fit.
_MOST_ROWS, _MOST_CELLS, _CHANCE_ROWS, _SIMULATED_ROWS = (400_000, 12_000_000, 30_000, 30_000)
_MOST_CONTEXT, _LISTED_CELLS, _NUMBER_CELLS, _FEW_CELLS = 48, 256, 64, 12


@dataclass(frozen=True)
class PublicRows:
    """What a column of places in a public table points to."""

    rows: int
    attributes: Sequence[pl.Series]
    span: tuple[str, str] | None = None
    """The parents' columns with the first and the last place that agree with them."""


@dataclass(frozen=True)
class ChildTask:
    view: Curator
    """Each parent's rows in order, with UNIT, PARENT and the pilot's columns. It may spend all."""
    table: Table
    """The columns to learn."""
    pilot: Pilot
    settings: StructureSpec
    rng: np.random.Generator
    order: str | None = None
    checks: Mapping[str, Node] = field(default_factory=dict)
    pointers: Mapping[str, PublicRows] = field(default_factory=dict)
    last: Sequence[str] = ()
    """The columns that are drawn last: the counts of the rows' own children."""
    may_be_constant: bool = True


def fit_children(task: ChildTask) -> tuple[ChildGenerator, float]:
    """It also gives the negative log-likelihood of a row, or 0 with noise."""
    pilot, types = task.pilot, task.table.types
    if not (types and pilot.counts.any()):
        return _without_variables(types, {}), 0.0
    most = min(_MOST_ROWS, _MOST_CELLS / len(task.view.table.columns))
    rate = min(max(most / pilot.rows, 4 * FEWEST_UNITS / pilot.people), 1.0)
    view = task.view.thinned_by_unit(rate, "fit").cached()
    task = replace(task, view=view, pilot=replace(pilot, scale=pilot.scale * rate))
    return _Fit(task).run()


def _without_variables(types: Mapping[str, ColumnType], copies: dict[str, str]) -> ChildGenerator:
    steps = Steps(Codec({}, {}), {}, {}, {})
    return ChildGenerator(
        types, steps, Factors([v.size for v in steps.variables], {}), copies=copies
    )


class _Fit:
    def __init__(self, task: ChildTask) -> None:
        self._task, self._view, self._pilot, self._rng = task, task.view, task.pilot, task.rng
        self._is_private = task.view.is_private
        self._questions = Questions.about(task.view, task.pilot.people, task.pilot.rows)
        self._bound = task.pilot.discovery_bound()
        self._noisy: dict[object, NoisyCells] = {}
        self._sorted_by: str | None = None

    def run(self) -> tuple[ChildGenerator, float]:
        task, types = self._task, self._task.table.types
        copies = self._copies()
        table = task.table.select(name for name in types if name not in copies)
        if not table.columns:
            return _without_variables(types, copies), 0.0
        constants = self._constants(table)
        given = {name: type_of(values.dtype) for name, values in self._outside.items()}
        wide = Table({**table.columns, **{n: Column(each, "data") for n, each in given.items()}})
        own = self._limited(self._view, self._bound).mapped(wide).sharing(SHARES.child_cells)
        rows = self._rows_kept(self._pilot.counts)
        cells = discover_cells(own, rows, self._rng, task.settings, table)
        search = self._search(cells, constants)
        structure = self._structure(cells, own.mapped(table), search)
        derived = {each.column for each in structure.relations if not each.is_repair}
        courses = {n: Course() if n in derived else each for n, each in search.courses.items()}
        structure, names = with_classes(structure, cells, list(courses))
        codec = self._codec(structure.cells, names)
        search.courses = {name: courses[name] for name in names if name in codec.columns}
        forward = partial(structure.forward, types={**given, **types})
        search.questions = search.questions.mapped(forward)
        if task.settings.find:
            search.find_repeats(codec)
        steps = self._steps(codec, self._with_gap_cells(search.courses, codec))
        steps = replace(steps, nested=tuple(nestings(structure.relations, codec, types, self._rng)))
        longest = 2 * int(self._pilot.counts.max())
        real = search.questions.sealed.map(partial(_read, steps, longest))
        conditionals: Factors | SequenceNetwork
        if self._is_private:
            scale = self._pilot.scale * self._questions.units / self._pilot.people
            pilot = replace(self._pilot, scale=scale).at_most(_SIMULATED_ROWS)
            fit = PrivateFit(
                self._view.by_unit(), real, steps, self._priors(steps), pilot, self._rng
            )
            conditionals, loss = fit.run(), 0.0
        else:
            logger.info("Fitting a network to the rows of each parent")
            rows_read = self._view.opened(real)
            network, loss = SequenceNetwork.fit(steps, rows_read, self._rng)
            conditionals = network.calibrated(
                rows_read, self._pilot.at_most(4 * _SIMULATED_ROWS), self._rng
            )
        read = {name for each in structure.relations for name in each.inputs}
        given = {name: each for name, each in given.items() if name in read}
        found = structure.relations, copies, cells.pooled, cells.hidden, self._sorted_by, given
        return ChildGenerator(types, steps, conditionals, *found), loss

    def _structure(self, cells: DiscoveredCells, own: Curator, search: CourseSearch) -> Structure:
        """Within a row. It leaves alone the columns that the walk along the rows must know."""
        task, courses = self._task, search.courses
        needed = {term.column for course in courses.values() for term in course.terms}
        needed |= {*task.pointers, *task.last, *filter(None, [task.order])}
        needed |= {name for name, course in courses.items() if course.looks_back}
        others = {name for name, course in courses.items() if course != Course()} - needed
        rows = search.chance.frame.select(list(self._outside))
        constant = [name for name, course in courses.items() if course.is_constant]
        given = Given(rows, others, constant) if rows.width else None
        fixed, known = needed | others, {*own.table.columns, *rows.columns}
        checks = {text: node for text, node in task.checks.items() if known >= {*columns_of(node)}}
        # A key's class is drawn before it, so its levels need no groups to keep the ties of that.
        return discover_structure(
            cells, own, task.settings, fixed, checks, self._rng, given, groups_keys=False
        )

    def _limited(self, curator: Curator, rows: int) -> Curator:
        return curator.limited(rows) if self._is_private else curator

    def _rows_kept(self, counts: Indices) -> float:
        """About how many real rows discovery reads, where each pilot parent has so many."""
        rows = np.bincount(self._pilot.units, counts)
        kept = np.minimum(rows, self._bound if self._is_private else np.inf)
        return max(float(kept.sum()) * self._pilot.scale, 1)

    def _copies(self) -> dict[str, str]:
        pairs = [
            (name, other)
            for name, stored in self._task.table.types.items()
            for other, dtype in self._pilot.parents.schema.items()
            if other.endswith(f".{name}") and dtype == stored.dtype and self._is_free(name)
        ]
        return dict(equal_columns(self._questions, pairs, "columns that repeat an ancestor's"))

    def _constants(self, table: Table) -> list[str]:
        names = [
            name for name in table.columns if self._is_free(name) and self._task.may_be_constant
        ]
        return constant_columns(self._questions, names)

    def _is_free(self, name: str) -> bool:
        task = self._task
        is_off = not task.settings.finds_course(name)
        return not (is_off or name in (task.order, *task.pointers, *task.last))

    def _search(self, cells: DiscoveredCells, constants: Sequence[str]) -> CourseSearch:
        task, codec = self._task, cells.codec
        sizes = {part.column: each.size for part, each in reversed(codec.cells.items())}

        def turn(name: str) -> tuple[bool, ...]:
            is_number = codec.types[name].is_ordered and sizes[name] > _FEW_CELLS
            return name not in task.pointers, name != task.order, name in task.last, is_number

        names = sorted(codec.columns, key=turn)
        courses = {name: Course(is_constant=name in constants) for name in names}
        if task.order and codec.types[task.order].is_ordered:
            courses[task.order] = Course(limits=(Limit(Term(task.order, True), "floor"),))
        for name, public in task.pointers.items():
            if public.span:
                courses[name] = _within(public.span, public.rows)
        pilot = self._pilot.at_most(_CHANCE_ROWS)
        chance = self._chance(cells, pilot)
        off = [name for name in names if name != task.order and not self._is_free(name)]
        scale = pilot.scale * self._questions.units / self._pilot.people
        places = list(task.pointers) if task.settings.find else []
        search = CourseSearch(
            self._questions, codec, chance, scale, list(self._outside), courses, off, places
        )
        if task.order is None and (lead := search.find_lead()):
            led = partial(_led_by, codec.cells[ColumnPart(lead[0])], *lead)
            search.questions = search.questions.mapped(led)
            self._view = self._view.reshaped(led)
        search.find_limits(within_rows=False)
        search.find_gaps()
        search.find_limits(within_rows=True)
        search.find_restrictions()
        attributes = {name: public.attributes for name, public in task.pointers.items()}
        if pointer := scheduled_by(task.order, attributes, search.courses):
            by_rank = partial(in_sequence, by=[pl.col(pointer)])
            search.questions = search.questions.mapped(by_rank)
            search.courses = in_rank_order(search.courses, pointer)
            self._view, self._sorted_by = self._view.reshaped(by_rank), task.order
        self._questions = search.questions
        return search

    def _chance(self, cells: DiscoveredCells, pilot: Pilot) -> Sequences:
        places = np.repeat(np.arange(pilot.counts.size), pilot.counts)
        rows = cells.independent(places.size, self._rng)
        columns = [*rows, *pilot.parents.select(pl.all().gather(places))]
        for name, public in self._task.pointers.items():
            columns += [each.gather(rows[name]) for each in public.attributes]
        hidden = pl.Series(PARENT, places), pl.Series(UNIT, pilot.units[places], pl.UInt64)
        return Sequences(pl.DataFrame([*columns, *hidden]))

    @cached_property
    def _outside(self) -> dict[str, pl.Series]:
        """The numbers of public rows and of ancestors that a row's own may follow."""
        known = [each for public in self._task.pointers.values() for each in public.attributes]
        return {
            each.name: each
            for each in (*known, *(self._pilot.parents[name] for name in self._context))
            if is_ordered(each) and each.n_unique() > 2
            if ".row of " not in each.name and ".rows of " not in each.name
        }

    @property
    def _context(self) -> list[str]:
        """The ancestors' columns that vary, the nearest first."""
        spans = {name for public in self._task.pointers.values() for name in public.span or ()}
        varying = (each.name for each in self._pilot.parents if each.n_unique() > 1)
        return [name for name in varying if name not in spans][:_MOST_CONTEXT]

    def _codec(self, cells: DiscoveredCells, names: list[str]) -> Codec:
        """With the parts in drawing order, and cells merged to suit the noise or the network."""
        # Other columns may turn on the very year, as a team does on that of its founding.
        merged, listed = {}, [*self._task.pointers, None if self._is_private else self._task.order]
        for part in sorted(cells.codec.cells, key=lambda part: names.index(part.column)):
            merged[part] = self._merged(cells, part, part, part.column in listed)
        return replace(cells.codec, cells=merged)

    def _merged(
        self, found: DiscoveredCells, part: ColumnPart, key: object, is_listed: bool
    ) -> Cells:
        cells = found.codec.cells[part]
        if isinstance(cells, NumberCells):
            is_listed |= cells.filled <= _NUMBER_CELLS and bool((cells.lows == cells.highs).all())
        is_kept = (is_listed or isinstance(cells, LevelCells)) and cells.filled <= _LISTED_CELLS
        if self._is_private:
            self._noisy[key] = noisy = found.noisy[part]
            sigma = self._view.sigma(
                self._bound, self._view.rho_left / (3 * len(self._task.table.columns))
            )
            if is_kept:
                return cells
            merged = Axis.of(noisy, sigma / 2, found.sealed.rows).cells
            return cut_between_modes(merged, sigma / 2)
        most = 4 * _LISTED_CELLS if isinstance(cells, LevelCells) else _NUMBER_CELLS
        if is_kept or cells.filled <= most:
            return cells
        # Tails get finer cells than their rows would give them.
        weights = cells.totals / cells.totals.sum() + 1 / cells.filled
        return replace(cells, cell=runs(weights, most)[cells.cell])

    def _with_gap_cells(self, courses: dict[str, Course], codec: Codec) -> dict[str, Course]:
        """A gap whose values the noise hides is given up."""
        for number, place in ((FIRST, "first"), (LATER, "later"), (STEP, "step")):
            gaps = {name: c.gaps[number] for name, c in courses.items() if number in c.gaps}
            if not gaps:
                continue
            types = {name: codec.types[name] for name in gaps}
            table = Table(
                {name: Column(_gap_type(gaps[name], each)) for name, each in types.items()}
            )
            view = self._view.reshaped(partial(_gaps, courses, types, table, number), table)
            view, counts = (
                self._limited(view, 1 if number == FIRST else self._bound),
                self._pilot.counts,
            )
            if self._is_private:
                rows = (
                    self._rows_kept((counts - 1).clip(0)) if number != FIRST else self._pilot.people
                )
                found = noisy_new_cells(
                    SealedSample.take(view, rows), table, len(codec.cells) // 2 + 1
                )
            else:
                found = exact_cells(OpenSample.take(view, self._rng), table, self._rng)
            for name, gap in gaps.items():
                part, kept = ColumnPart(name), None
                if part in found.codec.cells and found.codec.cells[part].filled:
                    cells = self._merged(found, part, (name, number), is_listed=False)
                    nullable = next(iter(codec.select([name]).cells.values())).nullable
                    kept = replace(gap, cells=replace(cells, nullable=nullable))  # type: ignore[arg-type]
                changes: dict[str, Any] = {place: kept}
                if number == LATER and kept is None:
                    changes["step"] = None
                courses = courses | {name: replace(courses[name], **changes)}
        return courses

    def _steps(self, codec: Codec, courses: dict[str, Course]) -> Steps:
        parents = self._pilot.parents.filter(self._pilot.counts > 0)
        attributes = {
            name: {each.name: Attribute.of(each) for each in public.attributes}
            for name, public in self._task.pointers.items()
        }
        context = {
            name: context_cells(parents[name], is_fine=not self._is_private)
            for name in self._context
        }
        return Steps(codec, courses, context, attributes)

    def _priors(self, steps: Steps) -> dict[int, NoisyCounts]:
        priors = {}
        for slots in steps.columns:
            for variable, (part, cells) in zip(slots.direct, slots.parts, strict=True):
                priors[variable] = Axis.on(cells, self._noisy[part]).tally
            own = priors[slots.direct[0]]
            if slots.takes_step is not None:
                priors[slots.takes_step] = NoisyCounts(np.ones(2), np.ones(2))
            for number, variable in slots.gaps.items():
                noisy, gaps = self._noisy[slots.name, number], steps.variables[variable].cells
                assert gaps is not None
                tally = Axis.on(replace(gaps, nullable=noisy.cells.nullable), noisy).tally
                tally = tally[: gaps.filled]
                # Among the gaps that were counted, null also stood for a base that is not known.
                ratio = tally.counts.sum() / max(own.counts[:-1].sum(), 1)
                null = NoisyCounts(own.counts[-1:] * ratio, own.variances[-1:] * ratio**2 + 1)
                priors[variable] = tally.joined(null) if gaps.nullable else tally
        return priors


def _read(steps: Steps, longest: int, rows: Sequences) -> Tally:
    return Tally(Walk.read(steps, rows, longest), rows.units[rows.starts])


def _within(span: tuple[str, str], rows: int) -> Course:
    """A place between two of the parent's. Of too many to list, its distance from the first."""
    limits = Limit(Term(span[0]), "floor"), Limit(Term(span[1]), "ceiling")
    gap = Gap((Term(span[0]),)) if rows > _LISTED_CELLS else None
    return Course(first=gap, later=gap and replace(gap), limits=limits)


def _led_by(cells: Cells, name: str, cell: int, frame: pl.DataFrame) -> pl.DataFrame:
    """That level's row first, and then the rarer levels before the commoner."""
    codes = cells.encode(frame[name])
    return in_sequence(frame, [pl.lit(pl.Series(np.where(codes == cell, -(1 << 30), -codes)))])


def _gap_type(gap: Gap, column: ColumnType) -> ColumnType:
    is_whole = gap.in_months or column.step
    return ColumnType("integer", "Int64") if is_whole else ColumnType("float", "Float64")


def _gaps(
    courses: Mapping[str, Course],
    types: Mapping[str, ColumnType],
    table: Table,
    number: int,
    frame: pl.DataFrame,
) -> pl.DataFrame:
    rows, columns = Sequences(frame), []
    for name, stored in types.items():
        gap, values = courses[name].gaps[number], rows.numbers(name)
        found: Floats = gap.between(gap.base(rows.numbers), values, stored)
        if number != FIRST:
            found[courses[name].takes_step(values, rows.numbers) != (number == STEP)] = np.nan
        columns.append(table.types[name].from_numbers(found, name))
    return pl.DataFrame([*columns, rows.frame[UNIT]]).filter(rows.is_first == (number == FIRST))
