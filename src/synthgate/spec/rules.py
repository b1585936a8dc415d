"""`[rules]`: what must hold in every synthetic row."""

from synthgate.spec.section import Section


class RulesSpec(Section):
    checks: tuple[str, ...] = ()
    """Expressions such as `start <= end` or `if status == 'paid' then fee is null`."""
