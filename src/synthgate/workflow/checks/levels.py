"""Declared levels that the real rows do not match. A value outside them is not learnt."""

import logging
import re
from collections import defaultdict
from collections.abc import Mapping
from difflib import get_close_matches
from unicodedata import combining, normalize

from synthgate.codec.declared import declared_levels
from synthgate.data.schema import roll_up
from synthgate.discovery.schema import with_known_levels
from synthgate.errors import InputError
from synthgate.workflow.checks.proposed import ProposedRun

log = logging.getLogger(__name__)

_COMPARED = 20
"""The commonest values outside the levels. A round number, not tuned."""
_LIKENESS = 0.8
"""By `difflib`'s ratio: one slip in a word of five letters."""


def check_levels(run: ProposedRun) -> None:
    """Refuse a level that looks misspelt. Other values may be left out on purpose."""
    table = with_known_levels(run.table).modelled
    for name, column_type in table.types.items():
        levels = declared_levels(name, column_type, table.domain(name))
        if levels is None or column_type.code_of:
            continue
        values = roll_up(table.prefixes, run.sample.select(name)).to_series().drop_nulls()
        if column_type.kind == "text":
            values, levels = values.cast(str), levels.cast(str)
        counts = dict(values.alias("value").value_counts(sort=True).iter_rows())
        listed = {level: counts.pop(level, 0) for level in levels}
        if not counts:
            continue
        if column_type.kind == "text":
            _require_spelt_alike(name, listed, counts)
        log.warning(
            f"In {sum(counts.values()):,} of {run.sample.height:,} rows checked, {name!r} has a "
            f"value outside its levels, such as {str(next(iter(counts)))!r:.60}, which is lost."
        )


def _require_spelt_alike(name: str, levels: Mapping[str, int], others: Mapping[str, int]) -> None:
    """Both give the rows of each value, and `others` has the commonest first."""
    by_bare = {_bare(level): level for level in sorted(levels, key=levels.__getitem__)}
    unused = defaultdict(list)
    for bare, level in by_bare.items():
        if not levels[level]:
            unused[_codes(level)].append(bare)
    for value, rows in list(others.items())[:_COMPARED]:
        bare = _bare(value)
        suspects = [bare] if bare in by_bare else unused[_codes(value)]
        for near in get_close_matches(bare, suspects, n=1, cutoff=_LIKENESS):
            if levels[level := by_bare[near]] < rows:
                show = ascii if normalize("NFKC", level) == normalize("NFKC", value) else repr
                raise InputError(
                    f"The levels of {name!r} list {show(level):.60}, but its rows have "
                    f"{show(value):.60}, which would be lost; correct the level, or list both."
                )


def _codes(text: str) -> str:
    """Its digits and lone letters: `ward 12` is no slip for `ward 13`, nor `group A` for `B`."""
    return "".join(re.findall(r"\d|\b\w\b", normalize("NFC", text.casefold())))


def _bare(text: str) -> str:
    """Without letter case, accents and spaces."""
    letters = normalize("NFKD", text.casefold())
    return "".join(each for each in letters if not (combining(each) or each.isspace()))
