"""Arrays in files, and folders of images."""

import numpy as np
import pytest

from synthgate.errors import InputError
from synthgate.metrics.measure import measure_fidelity


def test_npy_and_npz_give_what_the_arrays_give(tmp_path):
    x, y = np.random.default_rng(0).normal(size=(2, 80, 3))
    np.save(tmp_path / "real.npy", x)
    np.savez(tmp_path / "syn.npz", features=y, labels=np.arange(80))
    results = measure_fidelity(tmp_path / "real.npy", str(tmp_path / "syn.npz"))
    assert list(results) == ["w1_sliced", "mmd2", "fid", "kid", "covg"]
    assert results == measure_fidelity(x, y)


@pytest.mark.parametrize(
    ("name", "write", "words"),
    [
        ("missing.npy", lambda path: None, "No such file"),
        ("empty.npy", lambda path: path.touch(), "not a NumPy file"),
        ("objects.npy", lambda path: np.save(path, np.array([{}])), "not a NumPy file"),
        ("two.npz", lambda path: np.savez(path, a=[1], b=[2]), "save one alone"),
        ("cube.npy", lambda path: np.save(path, np.ones((2, 2, 2))), "shape"),
        ("none.npy", lambda path: np.save(path, np.ones(0)), "at least one row"),
        ("wide.npy", lambda path: np.save(path, np.ones((9, 2))), "same space"),
    ],
)
def test_unusable_files_are_refused(tmp_path, name, write, words):
    write(tmp_path / name)
    with pytest.raises(InputError, match=words):
        measure_fidelity(tmp_path / name, np.ones(9))


def test_nan_is_a_null_to_binned_metrics_and_a_problem_to_the_others():
    x = np.arange(100.0)
    results = measure_fidelity(x, np.where(x < 30, np.nan, x), ["tv", "w1", "mmd2", "fid"])
    assert results.pop("tv").raw == pytest.approx(0.3)
    assert all("synthetic row 0" in estimate.problem for estimate in results.values())


def test_numbers_that_overflow_cannot_pass():
    x = np.random.default_rng(0).normal(size=(50, 2))
    for estimate in measure_fidelity(x, x * 1e200, ["fid", "kid"]).values():
        assert estimate.problem


def paint(folder, seed, stripes=False):
    """Blurred colour noise, or stripes."""
    image_module = pytest.importorskip("PIL.Image")
    rng = np.random.default_rng(seed)
    folder.mkdir()
    for number in range(16):
        pixels = rng.integers(256, size=(1, 16, 3) if stripes else (3, 3, 3), dtype=np.uint8)
        image_module.fromarray(pixels).resize((64, 64)).save(folder / f"{number}.png")
    return folder


def corners(images):
    return np.array([np.asarray(image)[0, 0] for image in images])


def test_images_through_a_function(tmp_path):
    real, syn = paint(tmp_path / "real", 0), paint(tmp_path / "syn", 1)
    (real / ".hidden.png").write_text("not an image")
    estimate = measure_fidelity(real, syn, "fid", backbone=corners)["fid"]
    assert estimate.details["backbone"] == "corners"
    assert estimate.details["rows"] == {"real": 16, "synthetic": 16}
    with pytest.raises(InputError, match="one row of features per image"):
        measure_fidelity(real, syn, "fid", backbone=len)
    (syn / "broken.jpg").write_text("not an image")
    with pytest.raises(InputError, match=r"broken\.jpg"):
        measure_fidelity(real, syn, "fid", backbone=corners)


def test_sixteen_bit_images_are_scaled_and_not_cut_off(tmp_path):
    image_module = pytest.importorskip("PIL.Image")
    for depth, step in ((np.uint8, 1), (np.uint16, 257)):
        (tmp_path / str(step)).mkdir()
        for grey in range(0, 256, 32):
            image = image_module.fromarray(np.full((4, 4), grey * step, dtype=depth))
            image.save(tmp_path / str(step) / f"{grey}.png")
    assert measure_fidelity(tmp_path / "1", tmp_path / "257", "tv", backbone=corners)["tv"].raw == 0


@pytest.mark.external
def test_dinov2_tells_stripes_from_blobs_and_keeps_its_features(tmp_path, home, caplog):
    real, alike = paint(tmp_path / "real", 0), paint(tmp_path / "alike", 1)
    stripes = paint(tmp_path / "stripes", 2, stripes=True)
    with caplog.at_level("INFO", "synthgate"):
        near, far = (measure_fidelity(real, syn, "kid")["kid"] for syn in (alike, stripes))
    assert near.interval[1] < far.interval[0]
    assert far.details["backbone"] == far.err_budget.sampling.details["backbone"]
    assert far.details["backbone"] == "facebook/dinov2-small"
    assert far.details["domain"] == "ℝ^384"
    assert far.details["preprocessing"]["crop_size"] == {"height": 224, "width": 224}
    assert caplog.text.count("Extracting") == len(list(home.rglob("*.npy"))) == 3
