"""Features of images, from a Hugging Face model or a function of the caller's."""

import hashlib
import json
import logging
import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from synthgate.data.types import Floats
from synthgate.errors import InputError
from synthgate.io.registry import is_table_part
from synthgate.progress import tracked
from synthgate.storage import atomic_file, data_folder, data_path

log = logging.getLogger(__name__)

Backbone = str | Callable[[list[Any]], Any]
"""A model's name or folder, or a function from a list of RGB Pillow images to their features."""

_SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp")
_IMAGES_PER_STEP = 32
_CACHE = "features-v1"
_MISSING_EXTRA = "Images need more packages: install synthgate with its [images] extra."


def image_files(folder: Path) -> list[Path]:
    """The images in a folder and below it, in order; none if it is a folder of Parquet files."""

    def refuse(error: OSError) -> None:
        if not isinstance(error, NotADirectoryError | FileNotFoundError):
            raise InputError(f"Cannot read the folder {error.filename}: {error.strerror}.")

    files: list[Path] = []
    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = [name for name in folders if not name.startswith(".")]
        files += [Path(parent, name) for name in names if not name.startswith(".")]
    if any(is_table_part(file) for file in files):
        return []
    return sorted(file for file in files if file.suffix.lower() in _SUFFIXES)


class FeatureExtractor:
    """Loads its model on first use. A named model's features are kept in the data folder."""

    def __init__(self, backbone: Backbone) -> None:
        self._backbone = backbone
        self.protocol: dict[str, Any] = {}
        """What defines the features (P40E-1), once any have been extracted."""

    def features(self, files: Sequence[Path]) -> Floats:
        if callable(self._backbone):
            name = getattr(self._backbone, "__qualname__", type(self._backbone).__qualname__)
            self.protocol = {"backbone": name, "layer": "its result", "preprocessing": "RGB"}
            return _extracted(files, self._backbone)
        self.protocol = self._network.protocol
        key = hashlib.sha256(json.dumps(self.protocol, sort_keys=True).encode())
        for file in files:
            key.update(hashlib.sha256(_content(file)).digest())
        kept = data_path() / _CACHE / f"{key.hexdigest()}.npy"
        with suppress(OSError, ValueError, EOFError):  # not kept yet, out of reach or damaged
            loaded: Floats = np.load(kept)
            return loaded
        features = _extracted(files, self._network)
        with suppress(InputError):  # keeping them only saves time
            data_folder()
            with atomic_file(kept, force=True, confidential=True) as draft:
                np.save(draft, features)
        return features

    @cached_property
    def _network(self) -> "_Network":
        return _Network(str(self._backbone))


class _Network:
    def __init__(self, name: str) -> None:
        try:
            from PIL import Image
            from transformers import AutoImageProcessor, AutoModel

            self._processor = AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
            self._model, loading = AutoModel.from_pretrained(
                name, use_safetensors=True, trust_remote_code=False, output_loading_info=True
            )
            state = self._model.eval().state_dict()
            # Weights that the file lacks start out random. As NaN they mark all that they reach.
            for key in loading["missing_keys"]:
                if state[key].is_floating_point():
                    state[key].fill_(math.nan)
            probe = [Image.linear_gradient("L").convert("RGB")]
            first, second = self._layers(probe), self._layers(probe)
        except ImportError as error:
            raise InputError(_MISSING_EXTRA) from error
        except Exception as error:  # Each model and file format raises types of its own.
            reason = str(error).strip().partition("\n")[0].rstrip(".")
            raise InputError(f"Cannot use the backbone {name!r} on images: {reason}.") from error
        sound = (layer for layer in first if np.allclose(first[layer], second[layer], atol=1e-5))
        self._layer = next(sound, "")
        if not self._layer:
            lacking = ", ".join(sorted(loading["missing_keys"])[:3])
            cause = f"it has no trained {lacking}" if lacking else "they change from run to run"
            raise InputError(
                f"The backbone {name!r} gives no usable features: {cause}. Choose another, such "
                "as 'facebook/dinov2-small'."
            )
        weights = hashlib.sha256()
        for tensor in state.values():
            weights.update(tensor.float().contiguous().numpy())
        self.protocol = {
            "backbone": name,
            "weights_sha256": weights.hexdigest(),
            "layer": self._layer,
            "preprocessing": json.loads(self._processor.to_json_string()),
        }

    def __call__(self, images: list[Any]) -> Any:
        return self._layers(images)[self._layer]

    def _layers(self, images: list[Any]) -> dict[str, Any]:
        """The features on offer, the best first."""
        import torch

        pixels = self._processor(images=images, return_tensors="pt")["pixel_values"]
        with torch.inference_mode():
            output = self._model(pixel_values=pixels.to(self._model.dtype))
        layers = {"pooler_output": output.get("pooler_output")}
        if (hidden := output.get("last_hidden_state")) is not None:
            # Tokens come before their channels, and a feature map's rows and columns after them.
            layers["mean of last_hidden_state"] = hidden.mean(1 if hidden.ndim == 3 else (2, 3))
        return {k: v.flatten(1).float().numpy() for k, v in layers.items() if v is not None}


def _extracted(files: Sequence[Path], extract: Callable[[list[Any]], Any]) -> Floats:
    log.info("Extracting the features of %s images", f"{len(files):,}")
    steps = []
    starts = range(0, len(files), _IMAGES_PER_STEP)
    for start in tracked(starts, "Extracting features", len(starts)):
        images = list(_opened(files[start : start + _IMAGES_PER_STEP]))
        features = np.asarray(extract(images))
        if features.ndim != 2 or len(features) != len(images):
            raise InputError(
                f"The backbone gave shape {features.shape} for {len(images)} images; "
                "it must give one row of features per image."
            )
        steps.append(features)
    return np.concatenate(steps)


def _opened(files: Sequence[Path]) -> Iterator[Any]:
    try:
        from PIL import Image, ImageOps
    except ImportError as error:
        raise InputError(_MISSING_EXTRA) from error
    for file in files:
        try:
            with Image.open(file) as image:
                upright = ImageOps.exif_transpose(image)
                # Pillow converts deeper pixels by cutting them off at 255, not by scaling them.
                if upright.mode in ("I", "F"):
                    raise InputError(f"{file} has 32-bit pixels; save it with 8 or 16 bits.")
                if upright.mode.startswith("I;16"):
                    upright = Image.fromarray((np.asarray(upright) >> 8).astype(np.uint8))
                yield upright.convert("RGB")
        except (OSError, Image.DecompressionBombError) as error:
            raise InputError(f"Cannot read the image {file}; repair or remove it.") from error


def _content(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read the image {file}: {error.strerror}.") from error
