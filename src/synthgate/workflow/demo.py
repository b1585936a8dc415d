"""A simulated table, released on a throwaway ledger and then verified."""

import logging
from datetime import date
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import polars as pl

from synthgate.artifacts.signing import public_pem, signing_key
from synthgate.artifacts.verification import Verification, verify
from synthgate.storage import PathLike, atomic_file, check_folder, scratch_folder
from synthgate.workflow.real_table import chosen_seed
from synthgate.workflow.release import Release, release

log = logging.getLogger(__name__)

_ROWS = 40_000
_WARDS = ("general", "surgery", "cardiology", "maternity", "oncology", "intensive care")


def simulated_stays(rows: int, seed: int | None = None) -> pl.DataFrame:
    """Hospital stays, with skewed numbers, a spike at zero, tied columns and meaningful nulls."""
    rng = np.random.default_rng(seed)
    ward = rng.choice(len(_WARDS), rows, p=[0.36, 0.24, 0.15, 0.11, 0.09, 0.05])
    is_maternity = ward == _WARDS.index("maternity")
    age = np.where(is_maternity, rng.normal(31, 5, rows), rng.normal(58 + 2 * ward, 16)).clip(
        18, 99
    )
    emergency = rng.random(rows) < np.array([0.55, 0.25, 0.6, 0.3, 0.15, 0.9])[ward]
    nights = rng.poisson(rng.gamma(2, 0.6 + 0.3 * ward + 0.8 * emergency))
    insured = rng.random(rows) < 0.7 + 0.2 * (age > 65)
    return pl.DataFrame(
        {
            "admitted": np.datetime64(date(2024, 1, 1)) + rng.integers(0, 731, rows),
            "ward": np.array(_WARDS)[ward],
            "age": age.astype(int),
            "sex": np.where(is_maternity | (rng.random(rows) < 0.48), "F", "M"),
            "emergency": emergency,
            "nights": nights,
            "charge": ((900 + 650 * nights) * rng.lognormal(0, 0.35, rows)).round(2),
            "insured": insured,
            "copay": pl.Series(np.where(insured, rng.choice([0, 50, 250], rows), np.nan)),
        }
    ).with_columns(pl.col("copay").fill_nan(None).cast(pl.Int64))


def demo(output: PathLike | None, seed: int | None) -> tuple[Release, Verification, Path]:
    """Write the real table, its release and the public key into `output`."""
    seed = chosen_seed(seed)
    folder = Path(mkdtemp(prefix="synthgate-demo-") if output is None else output)
    check_folder(folder if output is None else output)
    real, key = folder / "stays.csv", folder / "public-key.pem"
    log.info("Simulating %s hospital stays in %s", f"{_ROWS:,}", real)
    with atomic_file(real) as draft:
        draft.write_bytes(simulated_stays(_ROWS, seed).write_csv().encode())
    with scratch_folder() as home:
        result = release(real, folder / "release", spec={"name": "demo"}, seed=seed, home=home)
        with atomic_file(key) as draft:
            draft.write_text(public_pem(signing_key(home).public_key()))
    return result, verify(result.folder, key), key
