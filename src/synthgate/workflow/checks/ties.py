"""Refusing a private release whose gate could not see a strong tie being lost."""

import math

from synthgate.data.schema import roll_up
from synthgate.errors import InputError
from synthgate.gate.scopes import severity_of
from synthgate.metrics.gated.ties import unseen_tie
from synthgate.metrics.reference import Reference
from synthgate.metrics.request import Request
from synthgate.workflow.checks.proposed import ProposedRun

_ENOUGH_ROWS = 2_100
"""For each row of noise. With more, no product is scaled down by half."""
_HEADROOM = 1.15


def require_visible_ties(run: ProposedRun) -> None:
    spec, rows = run.spec, run.real_rows
    if rows > _ENOUGH_ROWS * run.tie_noise or severity_of(spec, "C40-201", "ties") != "block":
        return
    table = run.table.modelled
    names = [name for name in table.columns if name != spec.evaluation.weights]
    sample, request = roll_up(table.prefixes, run.sample.select(names)), Request(spec, 0, "table")
    reference = Reference(sample, request, rows=rows, noise=run.tie_noise / rows)
    if names and (found := unseen_tie(reference, spec.tolerances.ties)):
        strength, seen, target = found
        epsilon = math.ceil(2 * _HEADROOM * spec.privacy.epsilon * spec.tolerances.ties / seen) / 2
        raise InputError(
            f"The tie between {' and '.join(target.columns)} is strong ({strength:.2f}), but rests "
            "on so few rows that the privacy noise would hide its loss, so no pass could be "
            f"trusted. Leave one of them out with --drop, use more rows or about --epsilon "
            f'{epsilon:g}, or set `ties = "warn"` under [severity], which is listed as a waiver.'
        )
