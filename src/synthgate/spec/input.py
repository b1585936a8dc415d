"""`[input]`: how to read a file whose layout is ambiguous."""

from synthgate.spec.section import Section


class InputSpec(Section):
    encoding: str | None = None
