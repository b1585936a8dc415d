"""Writes one file of each stored format into a new folder, for later versions to open."""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

import synthgate as sg
from synthgate.artifacts.signing import public_pem, signing_key
from tests.support import people

SPEC = """\
version = 1
name = "staff"

[privacy]
unit = "row"

[columns.grade]
levels = ["junior", "middle", "senior"]

[rules]
checks = ["pay > 0"]

[tolerances]
pair_tv = 0.25
"""


def staff(rows):
    """`people`, with a time, nulls and a contact, so that every part of a model is stored."""
    seconds = np.random.default_rng(0).integers(1_900_000_000, 1_910_000_000, rows)
    return people(rows).with_columns(
        joined=pl.from_epoch(pl.Series(seconds)),
        bonus=pl.when(pl.col("grade") == "senior").then(pl.col("pay") // 10),
        email=pl.format("user{}@example.org", pl.int_range(rows)),
    )


def stream(rows):
    return people(2_000, 1).head(rows).write_csv()


def freeze(folder):
    folder.mkdir()
    (folder / "spec.toml").write_text(SPEC)
    spec = sg.load_spec(folder / "spec.toml")
    with tempfile.TemporaryDirectory() as home:
        real = staff(8_000)
        sg.fit(real, folder / "marginal.model", spec=spec, epsilon=4, home=home)
        for name, own in {
            "autoregressive": spec,
            "copula": spec.overridden("generator", kind="copula"),
            "events": spec.overridden("generator", kind="copula").overridden(
                "time", column="joined"
            ),
        }.items():
            sg.fit(real, folder / f"{name}.model", spec=own, no_dp=True, seed=0, home=home)
        release = sg.release(
            people(30_000), Path(home, "release"), spec=spec, rows=3_000, home=home
        )
        assert release, "freeze again: this one did not pass"
        shutil.copytree(release.folder, folder / "release")
        (folder / "public-key.pem").write_text(public_pem(signing_key(home).public_key()))
    people(1_000).write_parquet(folder / "reference.parquet")
    (folder / "stream.csv").write_text(stream(1_200))
    sg.watch(
        folder / "reference.parquet",
        folder / "stream.csv",
        folder / "windows.jsonl",
        checkpoint=folder / "checkpoint.json",
    )
    (folder / "stream.csv").unlink()


if __name__ == "__main__":
    freeze(Path(sys.argv[1]))
