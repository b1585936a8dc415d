"""Rows whose times a public table sets, as the exams of a course do those of a student's results.

They are learnt in the public table's order, and sorted by time once they are drawn. In the order of
time, one public row that was drawn too early would push all the later times back.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import polars as pl

from synthgate.discovery.sequences.course import Course, Limit, Term


def scheduled_by(
    order: str | None, attributes: Mapping[str, Sequence[pl.Series]], courses: Mapping[str, Course]
) -> str | None:
    """Of the ranks in public tables, which have these `attributes`, any that sets the order."""
    later = courses[order].later if order else None
    others = (course for name, course in courses.items() if name != order)
    if later is None or any(term.is_previous for course in others for term in course.terms):
        return None
    for name, columns in attributes.items():
        known = {Term(each.name) for each in columns}
        if courses[name].never_repeats(name) and not courses[name].gaps and known >= {*later.terms}:
            return name
    return None


def in_rank_order(courses: Mapping[str, Course], pointer: str) -> dict[str, Course]:
    """Without what held only in the order of time."""
    found = {
        name: replace(
            course,
            limits=tuple(each for each in course.limits if not each.term.is_previous),
            restrictions=tuple(each for each in course.restrictions if each.place == "again"),
        )
        for name, course in courses.items()
    }
    rising = Limit(Term(pointer, is_previous=True), "floor", is_strict=True)
    return found | {pointer: Course(limits=(*found[pointer].limits, rising))}
