"""Column types by a vote of the cells. With noise, no one row can change them."""

import math
from functools import partial

from synthgate.data.declared_types import with_declared
from synthgate.data.types import ColumnType
from synthgate.discovery.types.common_cells import find_common_cells
from synthgate.discovery.types.evidence import count_answers
from synthgate.discovery.types.inference import infer_types, known_from_context, open_columns
from synthgate.discovery.types.votes import VoteCounter
from synthgate.privacy.curator import Curator
from synthgate.privacy.noise import gaussian_sigma
from synthgate.spec import Spec


def discover_types(curator: Curator, spec: Spec, rho: float) -> dict[str, ColumnType]:
    """Every column's type. The vote spends at most `rho`, and the search for codes its share."""
    known = known_from_context(with_declared(curator.types, spec), spec, curator.origin)
    answers = curator.tabulate(partial(count_answers, types=open_columns(known, spec)))
    votes, search = VoteCounter(curator, answers, rho), partial(find_common_cells, curator)
    return infer_types(known, votes, search, spec, curator.origin)


def vote_noise(columns: int, rho: float, max_rows: int = 1) -> float:
    """About the σ of the vote's counts, for `check_readable`. A date column asks four questions."""
    return gaussian_sigma(math.sqrt(max(columns, 4)) * max_rows, rho / 2)
