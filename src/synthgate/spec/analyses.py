"""`[[analyses]]`: the questions that the recipient will ask of the data."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from synthgate.limits import MAX_SURVIVAL_TIMES
from synthgate.spec.sections import Names, NonNegative, Positive, Section

Family = Literal["gaussian", "binomial", "poisson"]
TOLERANCE_KEYS = ("standard_errors", "relative", "absolute")
_KINDS = ("formula", "mean", "share", "total", "survival")


class AnalysisSpec(Section):
    name: Annotated[str, Field(min_length=1, max_length=100)]

    formula: str | None = None
    """A regression, such as `dead ~ belt * sex + log(age)`."""
    family: Family = "gaussian"
    mean: str | None = None
    share: str | None = None
    total: str | None = None
    survival: str | None = None
    """The time until the event, or until the row was last seen without it."""
    event: str | None = None
    """The condition that the event happened."""
    at: Annotated[tuple[Positive, ...], Field(max_length=MAX_SURVIVAL_TIMES)] = ()
    """The times at which the share that survives is estimated."""

    by: Names | None = None
    where: str | None = None

    every_group: bool = False
    """Whether a group that is too small to settle blocks the release."""

    standard_errors: NonNegative = 3.0
    relative: NonNegative = 0.1
    absolute: NonNegative = 0.0
    """An estimate may be off by the largest of these three."""

    @property
    def kind(self) -> str:
        return next(kind for kind in _KINDS if getattr(self, kind) is not None)

    @model_validator(mode="after")
    def _check_keys(self) -> Self:
        if sum(getattr(self, kind) is not None for kind in _KINDS) != 1:
            raise ValueError(f"give exactly one of {', '.join(_KINDS)}.")
        if self.family != "gaussian" and self.formula is None:
            raise ValueError("family belongs to a formula.")
        if len({self.survival is None, self.event is None, not self.at}) > 1:
            raise ValueError("survival, event and at go together.")
        if not (self.standard_errors or self.relative or self.absolute):
            raise ValueError("one of standard_errors, relative and absolute must be above 0.")
        return self
