"""Backbones that are built and saved here, so that what they lack is known."""

import stat

import numpy as np
import pytest

from synthgate.errors import InputError
from synthgate.metrics.images import FeatureExtractor, image_files
from tests.metrics.test_files import paint

SMALL = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 32}


def saved(folder, model="ViTForImageClassification", without=None):
    import torch
    import transformers

    torch.manual_seed(0)
    kind = getattr(transformers, model)
    network = kind(kind.config_class(**SMALL, intermediate_size=32, patch_size=8)).eval()
    state = {k: v for k, v in network.state_dict().items() if not (without and without in k)}
    network.save_pretrained(folder, state_dict=state)
    processor = transformers.ViTImageProcessor(size={"height": 32, "width": 32})
    processor.save_pretrained(folder)
    return network, processor


@pytest.mark.external
@pytest.mark.parametrize("model", ["ViTForImageClassification", "ViTModel"])
def test_features_come_from_trained_weights_alone(tmp_path, home, monkeypatch, model):
    from PIL import Image

    network, processor = saved(tmp_path / "vit", model)
    files = image_files(paint(tmp_path / "images", 0))
    pixels = processor(images=[Image.open(file).copy() for file in files], return_tensors="pt")
    output = network.base_model(**pixels)
    expected = output.pooler_output if model == "ViTModel" else output.last_hidden_state.mean(1)
    protocols = []
    for folder in (home, tmp_path / "another-home"):
        monkeypatch.setenv("SYNTHGATE_HOME", str(folder))
        extractor = FeatureExtractor(str(tmp_path / "vit"))
        np.testing.assert_allclose(extractor.features(files), expected.detach(), atol=1e-5)
        protocols.append(extractor.protocol)
    assert protocols[0] == protocols[1]
    assert [stat.S_IMODE(file.stat().st_mode) for file in home.rglob("*.npy")] == [0o600]


@pytest.mark.external
@pytest.mark.parametrize(
    ("model", "without", "cause"),
    [("ViTModel", "cls_token", "no trained .*cls_token"), ("ViTMAEModel", None, "run to run")],
)
def test_a_backbone_with_random_features_is_refused(tmp_path, model, without, cause):
    saved(tmp_path / "vit", model, without)
    with pytest.raises(InputError, match=cause):
        FeatureExtractor(str(tmp_path / "vit")).features(image_files(paint(tmp_path / "images", 0)))


@pytest.mark.external
def test_features_come_where_they_cannot_be_kept(tmp_path, home):
    saved(tmp_path / "vit")
    home.write_text("a file in the data folder's place")
    files = image_files(paint(tmp_path / "images", 0))
    assert FeatureExtractor(str(tmp_path / "vit")).features(files).shape == (16, 32)


def test_a_folder_of_images_that_cannot_be_read_is_not_skipped(tmp_path, not_root):
    locked = paint(paint(tmp_path / "images", 0) / "more", 1)
    assert len(image_files(tmp_path / "images")) == 32
    locked.chmod(0)
    with pytest.raises(InputError, match="more"):
        image_files(tmp_path / "images")
    locked.chmod(0o700)
