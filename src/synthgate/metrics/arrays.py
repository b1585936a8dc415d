"""Two arrays of numbers, ready to compare: from memory, .npy and .npz files, or images."""

import os
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from synthgate.data.types import Floats
from synthgate.errors import InputError
from synthgate.metrics import dependence
from synthgate.metrics.batches import BatchedRows
from synthgate.metrics.images import Backbone, FeatureExtractor, image_files
from synthgate.metrics.request import Given, Request
from synthgate.uncertainty.resampling import block_length

_SUFFIXES = (".npy", ".npz")


@dataclass(frozen=True)
class Arrays:
    real: BatchedRows
    syn: BatchedRows
    request: Request
    details: dict[str, Any]
    row_names: Sequence[object]
    """What each real row is called: its number, or its image's file."""
    is_single: bool = False
    """Whether either side came in 32 bits, so that values are equal only to that precision."""

    @property
    def dimensions(self) -> int:
        return int(self.real.values.shape[1])

    def at_most(self, rows: int, rng: np.random.Generator) -> tuple[BatchedRows, BatchedRows]:
        return self.real.at_most(rows, rng), self.syn.at_most(rows, rng)


def is_array_like(rows: Any) -> bool:
    """Whether `rows` is numbers without column names, a file of them, or a folder of images."""
    if isinstance(rows, str | os.PathLike):
        return Path(rows).suffix.lower() in _SUFFIXES or bool(image_files(Path(rows)))
    if isinstance(rows, list | tuple):
        return not any(isinstance(row, str | dict) for row in rows[:1])
    if hasattr(rows, "columns") or not hasattr(rows, "__array__"):
        return False
    return np.asarray(rows).dtype.kind in "biuf"


def arrays_of(real: Given, syn: Given, request: Request, backbone: Backbone | None) -> Arrays:
    extractor = FeatureExtractor(backbone or request.spec.evaluation.backbone)
    (x, names), (y, _) = (_loaded(side, extractor) for side in (real, syn))
    if x.shape[1] != y.shape[1]:
        raise InputError(
            f"The real rows have {x.shape[1]} numbers each and the synthetic rows {y.shape[1]}; "
            "give both in the same space."
        )
    length = request.spec.evaluation.block_length or 1
    if length == "auto":
        length = max(block_length(values[:, : dependence.PROBED_COLUMNS]) for values in (x, y))
    stretches = dependence.stretches_for(min(len(x), len(y)), length) if length > 1 else None
    sides = [_in_batches(real, x, stretches, request), _in_batches(syn, y, stretches, request)]
    clustered = real.clusters is not None or syn.clusters is not None
    if clustered or stretches:
        size = dependence.dependent_size(*sides)
        sides = [replace(side, most_n_eff=size) for side in sides]
    details = {
        "domain": f"ℝ^{x.shape[1]}",
        "rows": {"real": len(x), "synthetic": len(y)},
        "dependence": dependence.described(clustered, length),
    }
    is_single = np.float32 in (x.dtype, y.dtype)
    return Arrays(sides[0], sides[1], request, details | extractor.protocol, names, is_single)


def _in_batches(
    side: Given, values: Floats, stretches: int | None, request: Request
) -> BatchedRows:
    rows = len(values)
    times = np.arange(rows if stretches else 0, dtype=np.float64)
    cuts = dependence.time_cuts(times, stretches) if stretches else None
    clusters, rng = side.checked_clusters(rows), request.rng(side.role)
    batch = dependence.batches_of(rows, clusters, times, cuts, request.seed, rng)
    return BatchedRows(values.astype(np.float64, copy=False), batch, side.checked_weights(rows))


def _loaded(side: Given, extractor: FeatureExtractor) -> tuple[Floats, Sequence[object]]:
    rows, names = side.rows, None
    if isinstance(rows, str | os.PathLike):
        path = Path(rows)
        if files := image_files(path):
            rows, names = extractor.features(files), [str(f.relative_to(path)) for f in files]
        else:
            rows = _read(path)
    try:
        values = np.asarray(rows)
        if values.dtype != np.float32:
            values = values.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"The {side.role} array is not a block of numbers: {error}.") from error
    if values.ndim not in (1, 2) or not values.size:
        raise InputError(
            f"The {side.role} array has shape {values.shape}; give at least one row, "
            "as (rows,) or (rows, features)."
        )
    return values.reshape(len(values), -1), names or range(len(values))


def _read(path: Path) -> Any:
    try:
        loaded = np.load(path, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return loaded
        with loaded:
            names = loaded.files
            if len(names) == 1 or "features" in names:
                return loaded[names[0] if len(names) == 1 else "features"]
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        reason = getattr(error, "strerror", None) or "it is not a NumPy file of numbers"
        raise InputError(f"Cannot read {path}: {reason}.") from error
    raise InputError(f"{path} holds the arrays {names}; save one alone, or name it 'features'.")
