"""What a Stata, SPSS or SAS file says about a column, and how much of that may be published.

A value that has a label, or that stands for a missing one, is read as a word. So it is published
under the same thresholds as any level or code, and its label and its number go out only with it.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Annotated, Literal, Self

from pydantic import Field


@dataclass(frozen=True)
class LabelledValue:
    cell: str
    """What it is read as."""
    value: float | str
    """What the file holds: a number, a string, or the letter of a code such as `.a`."""
    label: str | None = None
    missing: Literal["value", "range"] | None = None
    """How an SPSS file declares it to be missing."""


@dataclass(frozen=True)
class Variable:
    package: str
    is_number: bool
    label: str | None = None
    format: str | None = None
    """One that says what the numbers mean, as for dates. Never a width, which a row may set."""
    published: tuple[LabelledValue, ...] = ()
    confidential: Annotated[tuple[LabelledValue, ...], Field(exclude=True)] = field(
        default=(), repr=False
    )
    """Never stored or written: a list of labels may have been made from the rows."""

    @property
    def values(self) -> tuple[LabelledValue, ...]:
        return self.published + self.confidential

    def publishing(self, cells: Iterable[str]) -> Self:
        """With no confidential value but those that are read as these public cells."""
        public = {cell.lower() for cell in cells} if self.is_number else set(cells)
        fold = str.lower if self.is_number else str
        kept = tuple(each for each in self.confidential if fold(each.cell) in public)
        return replace(self, published=self.published + kept, confidential=())
