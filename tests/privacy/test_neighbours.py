"""A real release, replayed on neighbouring tables with the same answers from every mechanism.

Each exact statistic must then be within its stated sensitivity of the first run's. And all that is
published must be identical, or it depends on the rows by some way other than a mechanism.
"""

import json
from dataclasses import dataclass, field
from itertools import count

import numpy as np
import polars as pl
import pytest

import synthgate as sg
from synthgate.privacy.curator import Account, Curator
from synthgate.privacy.split import Coins, split, with_units
from synthgate.tables.source import Source

ROWS = 2_500
SPEC = {
    # It is meant to pass, so that there are rows to compare, but to name the worst pair on the way.
    "tolerances": {
        "tv": 1,
        "w1": 10,
        "pair_tv": 0.1,
        "mmd": 2,
        "covg": 0,
        "n_eff": 0,
        "strata": {"owner": {"tv": 1}},
    },
    "severity": {"pair_tv": "info"},
    "rules": {"combinations": [{"columns": ["job", "owner"]}]},
}
ODD_CELLS = {
    "job": ["falconer", "", "cook", "(other)", "17"],
    "age": ["-7", "N/A", "1e308", "41.123456", "9223372036854775807"],
    "pay": ["7654321", "inf", "-1e300", "nan", "0"],
    "joined": ["9999-12-31", "0001-01-01", "", "2020-01-01 10:30", "never"],
    "notes": ["seen by the falconer", "", "a@b.example"],
    "owner": ["true", "maybe", "", "0", "FALSE"],
}


def table():
    rng = np.random.default_rng(0)
    age = rng.integers(18, 80, ROWS)
    columns = {
        "person": np.arange(ROWS) // 2,
        "job": rng.choice(["cook", "nurse", "pilot", "judge"], ROWS, p=[0.6, 0.3, 0.098, 0.002]),
        "age": age,
        "pay": (age * rng.lognormal(6, 0.3, ROWS)).round(2) * (rng.random(ROWS) < 0.8),
        "joined": pl.Series(rng.integers(18_000, 19_000, ROWS)).cast(pl.Date),
        "notes": rng.integers(0, 10**6, ROWS),
        "owner": rng.random(ROWS) < age / 100,
    }
    return pl.DataFrame(columns).cast(pl.String)


def odd_person(rows, seed):
    rng = np.random.default_rng(seed)
    cells = {name: [str(rng.choice(odd))] * rows for name, odd in ODD_CELLS.items()}
    return pl.DataFrame({"person": ["999999"] * rows} | cells)


def moved_counts(before, after):
    both = before.join(after, on="key", how="full", nulls_equal=True, coalesce=True)
    counts = both.select("count", "count_right").cast(pl.Int64).fill_null(0).to_numpy()
    return np.abs(counts[:, 0] - counts[:, 1]).sum()


DISTANCES = {
    "count": lambda before, after: abs(before - after),
    "measure": lambda before, after: np.linalg.norm(np.subtract(before, after, dtype=float)),
    "select": lambda before, after: np.abs(np.subtract(before, after, dtype=float)).max(),
    "frequent": moved_counts,
}


@dataclass
class Recording:
    """Listens to the curator's mechanisms. Given an earlier recording, it repeats its answers."""

    earlier: "Recording | None" = None
    calls: list = field(default_factory=list)
    moved_sides: set = field(default_factory=set)

    def listening_to(self, name):
        mechanism = getattr(Curator, name)

        def listen(curator, *arguments, **options):
            answer = mechanism(curator, *arguments, **options)
            if name == "count":
                exact = curator._source.summarise(len)
            else:
                sealed, statistic = arguments
                exact = statistic(sealed._summary)
            event = curator.account.events[-1]
            if self.earlier:
                first_event, first_exact, answer = self.earlier.calls[len(self.calls)]
                assert event == first_event
                moved = DISTANCES[name](first_exact, exact)
                assert moved <= event.sensitivity * (1 + 1e-9), event
                self.moved_sides |= {event.side} if moved else set()
            self.calls.append((event, exact, answer))
            return answer

        return listen


def coins_sending_the_odd_person(held_out, unit, frame):
    """The first key under which the last row's unit lands on that side."""

    def does(coins):
        source = Source.of(frame, dict.fromkeys(frame.columns))
        if unit != "row":
            source = with_units(source, unit, frame.columns, coins, None)
        return "999999" in split(source, coins)[held_out].collect()["person"]

    return next(filter(does, map(Coins.seeded, count())))


def published(frame, folder, coins, recording, **options):
    folder.mkdir()
    frame.write_csv(folder / "real.csv")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Coins, "secret", lambda: coins)
        patch.setattr("secrets.token_hex", lambda size: "0" * 2 * size)
        for name in DISTANCES:
            patch.setattr(Curator, name, recording.listening_to(name))
        release = sg.release(
            folder / "real.csv",
            folder / "out",
            spec=SPEC,
            rows=500,
            epsilon=10,
            seed=0,
            home=folder,
            **options,
        )
    manifest = json.loads((folder / "out" / "manifest.synth.json").read_text())
    del manifest["trace"]["started"], manifest["sign"]["key_id"]
    files = *release.folder.glob("synthetic.*"), release.model_path
    return manifest, [file.read_bytes() for file in files]


@pytest.mark.parametrize("held_out", [False, True], ids=["training", "holdout"])
@pytest.mark.parametrize(("unit", "max_rows", "rows"), [("row", None, 1), ("person", 2, 7)])
def test_neighbours_differ_only_within_each_stated_sensitivity(
    tmp_path, held_out, unit, max_rows, rows
):
    neighbours = [
        pl.concat([table(), odd_person(rows, [seed, rows, held_out])]) for seed in range(2)
    ]
    coins = coins_sending_the_odd_person(held_out, unit, neighbours[0])
    first, options = Recording(), {"unit": unit, "max_rows": max_rows}
    expected = published(table(), tmp_path / "first", coins, first, **options)
    assert len({event.mechanism for event, _, _ in first.calls}) == 4
    assert sg.privacy_accounting(expected[0]["privacy"]["events"], delta=1e-9).eps_total <= 10
    for number, neighbour in enumerate(neighbours):
        replay = Recording(first)
        assert published(neighbour, tmp_path / str(number), coins, replay, **options) == expected
        assert replay.moved_sides == {"holdout" if held_out else "training"}


def test_the_replay_notices_a_sensitivity_that_is_understated():
    def measured(rows, recording):
        curator = Curator(Source.of(table()[:rows], {}), Account("training", rho=1.0))
        measure = recording.listening_to("measure")
        measure(curator, curator.tabulate(len), lambda m: [m, m], sensitivity=1, rho=1, purpose="")
        return recording

    with pytest.raises(AssertionError, match="PrivacyEvent"):
        measured(11, Recording(measured(10, Recording())))
