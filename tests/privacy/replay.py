"""Running a private release again on another file, with the same coins and the same answers."""

import re
import shutil
import sqlite3
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

import synthgate as sg
from synthgate.artifacts.signing import signing_key
from synthgate.io.reading import open_table
from synthgate.privacy.curator import Curator
from synthgate.privacy.noise import whole_scores
from synthgate.privacy.units import Coins
from synthgate.storage.home import ATTESTATION_FILE


class LeakError(AssertionError):
    """One unit had a say in more than its own rows."""


def require(holds, otherwise):
    if not holds:
        raise LeakError(otherwise)


def shrink_partitions(patch, cells):
    """Have every reader cut a table into partitions of about that many cells."""
    patch.setattr("synthgate.data.source.PARTITION_CELLS", cells)
    patch.setattr("synthgate.io.blocks.BLOCK_BYTES", 8 * cells)
    patch.setattr("synthgate.io.blocks._PIECE_CHARS", cells)


@dataclass(frozen=True)
class Reading:
    """A file as a private run reads it, before any cell is parsed."""

    source: object
    frames: list

    @classmethod
    def of(cls, path, spec):
        source = open_table(path, spec, strict=True)
        return cls(source, list(source.frames()))

    @property
    def heights(self):
        return [frame.height for frame in self.frames]

    def added_to(self, base, most):
        """Which rows are not `base`'s. All else must be the same."""
        forms = [(list(each.source.types.items()), each.source.origin) for each in (base, self)]
        require(forms[0] == forms[1], f"the columns changed: {forms[0]} to {forms[1]}")
        return added_rows(pl.concat(base.frames), pl.concat(self.frames), most)

    @contextmanager
    def coupled(self, coins, added=None, added_draw=0):
        """Secret coins under which a row keeps its draw, wherever `added` rows have pushed it.

        Real draws go by partition and position, and are independent and uniform. So two files can
        be given the same draws for the rows that they share, and any for the others.
        """
        added = np.zeros(sum(self.heights), bool) if added is None else added
        draws = added.cumsum(dtype=np.uint64) + np.uint64(added_draw)
        draws[~added] = coins.row_draws(int((~added).sum()), 0)
        by_partition = np.split(draws, np.cumsum(self.heights)[:-1])

        def row_draws(_coins, rows, partition):
            own = by_partition[partition]
            assert len(own) == rows
            return own

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Coins, "secret", lambda: coins)
            patch.setattr(Coins, "row_draws", row_draws)
            yield


def added_rows(before, after, most):
    """A mask of at most `most` rows, without which `after` is `before`."""
    old, added, matched = _comparable(before), [], 0
    for row in _comparable(after):
        added.append(old[matched : matched + 1] != [row])
        matched += not added[-1]
    require(
        matched == len(old) and sum(added) <= most,
        f"other rows changed: {len(old)} rows became {len(added)}, the first {matched} alike",
    )
    return np.array(added, dtype=bool)


def _comparable(frame):
    """Python has no dates as far off as Polars has, and its NaN equals nothing."""
    columns = [each.to_physical() if each.dtype.is_temporal() else each for each in frame]
    return list(zip(*(each.cast(pl.String).to_list() for each in columns), strict=True))


def _moved_counts(before, after):
    both = before.join(after, on="key", how="full", nulls_equal=True, coalesce=True)
    counts = both.select("count", "count_right").cast(pl.Int64).fill_null(0).to_numpy()
    moves = counts[:, 0] - counts[:, 1]
    # The noise must hide their length, and δ is divided among as many keys as the sensitivity.
    return max(np.linalg.norm(moves), np.count_nonzero(moves))


_DISTANCES = {
    "count": lambda before, after: abs(before - after),
    "measure": lambda before, after: np.linalg.norm(np.subtract(before, after, dtype=float)),
    "select": lambda before, after: np.abs(np.subtract(before, after, dtype=float)).max(),
    "frequent": _moved_counts,
}


@dataclass
class Recording:
    """Listens to the curator's mechanisms. Given an earlier recording, it repeats its answers."""

    earlier: "Recording | None" = None
    units: int = 1
    """By how many the two tables differ. k units may move a statistic by k sensitivities."""
    calls: list = field(default_factory=list)
    moved: set = field(default_factory=set)
    """The purposes of the statistics that differ from the earlier recording's."""

    def listening_to(self, name):
        mechanism = getattr(Curator, name)

        def listen(curator, *arguments, **options):
            answer = mechanism(curator, *arguments, **options)
            if not curator.is_private:
                # A check before the spend. Nothing is repeated to it, so it shows if it steers.
                return answer
            if name == "count":
                exact = curator._source.summarise(len)
            else:
                sealed, statistic = arguments
                exact = statistic(sealed._summary)
            if name == "select":
                exact = whole_scores(np.asarray(exact, float))
            event = curator.account.events[-1]
            if self.earlier:
                answer = self._repeated(name, event, exact, options.get("monotonic"))
            self.calls.append((event, exact, answer))
            return answer

        return listen

    def _repeated(self, name, event, exact, is_monotonic):
        require(len(self.calls) < len(self.earlier.calls), f"one more mechanism ran: {event}")
        first_event, first_exact, answer = self.earlier.calls[len(self.calls)]
        require(event == first_event, f"another mechanism ran: {event}, not {first_event}")
        moved = _DISTANCES[name](first_exact, exact)
        if is_monotonic:
            moved = np.ptp(np.append(np.subtract(first_exact, exact, dtype=float), 0))
        bound = self.units * event.sensitivity * (1 + 1e-9)
        require(moved <= bound, f"a statistic moved by {moved:g}, over {bound:g}: {event}")
        self.moved |= {event.purpose} if moved else set()
        return answer


def published(path, folder, recording, **options):
    """Every file that a release leaves, the ledger too. An InputError means that it left none.

    Runs in one `folder` share a signing key, and each starts with an empty ledger.
    """
    work = folder / "run"
    shutil.rmtree(work, ignore_errors=True)
    signing_key(folder / "new home")
    shutil.copytree(folder / "new home", work / "home")
    untouched = _contents(work)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("synthgate.workflow.payment.secrets", SimpleNamespace(token_hex="00".__mul__))
        for name in _DISTANCES:
            patch.setattr(Curator, name, recording.listening_to(name))
        try:
            sg.release(path, work / "out", home=work / "home", seed=0, **options)
        except (Exception, pl.exceptions.PanicException) as error:
            if isinstance(error, LeakError):
                raise
            if recording.calls or _contents(work) != untouched:
                raise LeakError(f"the run broke after the spend: {error!r:.200}") from error
            raise
    return _contents(work)


def _contents(folder):
    """Without the times of day, and so without the signature and checksum that cover them."""
    contents = {}
    for file in folder.rglob("*"):
        if file.is_file() and file.name != ATTESTATION_FILE:
            data = _ledger_rows(file) if file.suffix == ".sqlite" else file.read_bytes()
            if file.suffix in (".sqlite", ".json", ".html"):
                data = re.sub(rb"\d{4}-\d\d-\d\d[T ]\d\d:\d\d[\d:.]*", b"", data)
            contents[file.name] = data
    return {name: data for name, data in contents.items() if data}


def _ledger_rows(file):
    with closing(sqlite3.connect(file)) as ledger:
        rows = [line for line in ledger.iterdump() if re.match('INSERT INTO (?!"checksum")', line)]
    return "\n".join(rows).encode()
