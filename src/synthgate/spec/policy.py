"""`[tolerances]`, `[severity]` and `[[contracts]]`: what a release must meet."""

from synthgate.spec.section import Section


class Tolerances(Section):
    pass
