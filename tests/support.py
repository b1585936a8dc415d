"""A small population with known structure, and ways to look at what a run left behind."""

import io
import zipfile
from dataclasses import replace

import numpy as np
import polars as pl

from synthgate.data.dataset import Dataset
from synthgate.data.schema import Table
from synthgate.privacy.budget import SHARES
from synthgate.privacy.curator import Curator
from synthgate.spec import load_spec
from synthgate.spec.sections import PrivacySpec

OPEN = {"no_dp": True, "seed": 1}
COPULA = {"generator": {"kind": "copula"}}


def people(rows, seed=0):
    """Height depends on sex and pay on grade, so shuffling the columns breaks two pairs."""
    rng = np.random.default_rng(seed)
    is_male = rng.random(rows) < 0.5
    grade = rng.choice(3, rows, p=[0.5, 0.3, 0.2])
    return pl.DataFrame(
        {
            "sex": np.where(is_male, "M", "F"),
            "height": rng.normal(1.62 + 0.14 * is_male, 0.065).round(3),
            "grade": np.array(["junior", "middle", "senior"])[grade],
            "pay": (rng.normal(30 + 15 * grade, 5) * 1000).astype(int),
        }
    )


def shuffled(frame):
    return pl.DataFrame([column.shuffle(seed) for seed, column in enumerate(frame)])


def unmet(findings):
    """The names of the contracts that block."""
    return {contract.name for contract in findings.contracts if contract.blocks}


def contract(findings, name):
    return next(each for each in findings.contracts if each.name == name)


def readable(path):
    """A file's content as text, with Parquet and the arrays of a model file decoded."""
    if path.suffix == ".parquet":
        frame = pl.read_parquet(path)
        return frame.write_csv() + str(frame.schema) + path.read_bytes().decode("latin-1")
    if not zipfile.is_zipfile(path):
        return path.read_text(encoding="utf-8")
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    return "\n".join(
        str(np.load(io.BytesIO(content)).tolist()) if name.endswith(".npy") else content.decode()
        for name, content in members.items()
    )


def with_units_of(source, column, coins, max_rows=None, privacy=None):
    """The rows as a curator holds them when `column` is the privacy unit."""
    table = replace(Table.declared(source.types, load_spec(None)), unit=column)
    privacy = privacy or PrivacySpec()
    return Curator.over(Dataset.of(source, table), coins, max_rows, privacy).open()


def sides(source, coins):
    """The training and the held-out rows of a release."""
    return [side.open() for side in Curator(Dataset.of(source)).split(coins, SHARES.held_out_units)]
