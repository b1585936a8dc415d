import copy
import io
import json
import math
import random
import re
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

from synthgate.codec.stored import State
from synthgate.column_names import given_name
from synthgate.errors import InputError
from synthgate.model import file as model_file
from synthgate.model.model import Provenance, load_model
from synthgate.privacy.events import PrivacyEvent
from tests.generators.fitted import fit


@pytest.fixture(scope="module")
def model():
    rng = np.random.default_rng(0)
    table = {"a": rng.integers(0, 9, 400), "b": rng.choice(["x", "y"], 400), "user": range(400)}
    rules = {
        "checks": ["if b = 'x' then a = 1"],
        "unique": ["user"],
        "combinations": [{"columns": ["a", "b"], "values": [[1, "x"], [2, "y"]]}],
    }
    return fit(pl.DataFrame(table), rules=rules)


@pytest.fixture
def path(model, tmp_path):
    model.save(tmp_path / "model")
    return tmp_path / "model"


def rewrite(path, name, change):
    with zipfile.ZipFile(path) as archive:
        members = {member: archive.read(member) for member in archive.namelist()}
    members[name] = change(members.get(name))
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for member, content in members.items():
            archive.writestr(member, content)


def test_what_was_spent_survives_the_file_and_the_same_model_gives_the_same_bytes(model, path):
    assert load_model(path).provenance.epsilon == math.inf
    event = PrivacyEvent("a count", "discrete_gaussian", "training", 1.0, 2.0, rho=0.125)
    paid = replace(model, provenance=Provenance("people", 3.0, 1e-9, "user", 2, (event,), "r1"))
    paid.save(path, force=True)
    first, loaded = path.read_bytes(), load_model(path)
    assert (loaded.provenance, loaded.theta_ref) == (paid.provenance, model.theta_ref)
    loaded.save(path, force=True)
    assert path.read_bytes() == first


def test_a_loaded_model_gives_back_the_kind_of_table_and_the_labels_it_was_given(tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).integers(0, 3, (200, 3)))
    fit(frame).save(tmp_path / "model")
    rows = load_model(tmp_path / "model").sample(5, where='"1" = 2')
    assert rows.columns.tolist() == [0, 1, 2]
    assert rows[1].tolist() == [2] * 5


@pytest.mark.parametrize("content", [b"", b"a,b\n1,2\n", b"PK\x05\x06" + bytes(18)])
def test_another_kind_of_file_is_refused(path, content):
    path.write_bytes(content)
    with pytest.raises(InputError, match="not a synthgate model"):
        load_model(path)


def test_a_missing_file_and_a_folder_are_refused(tmp_path):
    for path in (tmp_path / "absent", tmp_path):
        with pytest.raises(InputError, match="Cannot read the model"):
            load_model(path)


def test_a_newer_format_asks_for_an_upgrade(path):
    rewrite(path, "model.json", lambda text: json.dumps(json.loads(text) | {"version": 3}))
    with pytest.raises(InputError, match=r"version 3.*up to 2; upgrade"):
        load_model(path)


def test_an_edited_file_is_refused(path):
    rewrite(path, "model.json", lambda text: text.replace(b"Infinity", b"1.0"))
    with pytest.raises(InputError, match="damaged"):
        load_model(path)


def test_a_model_cannot_name_a_path_outside_a_release(model, path):
    replace(model, origin=replace(model.origin, extension="/../../x.csv")).save(path, force=True)
    with pytest.raises(InputError, match="damaged"):
        load_model(path)


def test_a_file_that_unpacks_past_the_limit_is_refused(path, monkeypatch):
    monkeypatch.setattr(model_file, "MAX_MODEL_BYTES", 1 << 20)
    rewrite(path, "padding.npy", lambda _: bytes(2 << 20))
    with pytest.raises(InputError, match="over the limit"):
        load_model(path)


def test_a_pickle_is_never_run_and_a_false_size_never_allocated(path, tmp_path):
    class Touch:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    pickled, huge = io.BytesIO(), io.BytesIO()
    np.save(pickled, np.array([Touch()]))
    header = {"descr": "<f8", "fortran_order": False, "shape": (10**12,)}
    np.lib.format.write_array_header_1_0(huge, header)
    for content in (pickled, huge):
        rewrite(path, "extra.npy", lambda _, content=content: content.getvalue())
        with pytest.raises(InputError, match="damaged"):
            load_model(path)
    assert not (tmp_path / "ran").exists()


def test_damaged_bytes_are_refused_or_harmless(model, path):
    rng, whole = random.Random(0), path.read_bytes()
    for trial in range(200):
        place = rng.randrange(len(whole))
        rest = b"" if trial % 4 == 0 else rng.randbytes(1) + whole[place + 1 :]
        path.write_bytes(whole[:place] + rest)
        try:
            assert load_model(path).theta_ref == model.theta_ref
        except InputError:
            continue


def places(value, trail=()):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield (*trail, key)
            yield from places(value[key], (*trail, key))


def test_forged_content_is_refused_or_gives_a_model_that_samples(path):
    rng, state, refused = random.Random(0), model_file.read_state(path)[0], 0
    junk = [None, -1, 10**30, 0.5, math.nan, "", "a", "user", "Int8", [], [[]], {}, True]
    for trial in range(150):
        settings, arrays = copy.deepcopy(state.fields), dict(state.arrays)
        if trial % 5:
            *trail, last = rng.choice(list(places(settings)))
            holder = settings
            for key in trail:
                holder = holder[key]
            holder[last] = rng.choice(junk)
        else:
            name = rng.choice(list(arrays))
            old = arrays[name]
            arrays[name] = rng.choice([old.ravel()[1:], old[None], np.full(old.shape, np.nan)])
        model_file.write_state(State(settings, arrays), path, force=True, confidential=False)
        try:
            assert len(load_model(path).sample(3, seed=0)) == 3
        except InputError:
            refused += 1
    assert refused > 75


def test_whole_numbers_that_are_stored_as_fractions_are_refused_or_harmless(tmp_path):
    zips = np.random.default_rng(0).integers(0, 30, 2_000)
    model = fit(pl.DataFrame({"zip": zips.astype(str), "state": (zips % 4).astype(str)}))
    assert "zip decides state" in [each.rule for each in model.findings]
    model.save(path := tmp_path / "model")
    state, refused = model_file.read_state(path)[0], 0
    for name, array in state.arrays.items():
        forged = State(state.fields, state.arrays | {name: array * 1.0})
        model_file.write_state(forged, path, force=True, confidential=False)
        try:
            assert len(load_model(path).sample(3, seed=0, where="state is not null")) == 3
        except InputError:
            refused += 1
    assert refused >= 3


def version_1(name):
    return Path(__file__).parents[1] / "formats" / "1" / f"{name}.model"


@pytest.mark.parametrize(
    ("name", "theta_ref"),
    [
        ("marginal", "2e21ff00d21b176c"),
        ("autoregressive", "9e03070cb3282a67"),
        ("copula", "0f45a564ffadf06d"),
        ("events", "3a41740c23e0dd20"),
    ],
)
def test_a_model_of_version_1_keeps_its_hash_and_rows_when_saved_again(name, theta_ref, tmp_path):
    assert model_file.read_state(version_1(name))[1] == 1
    old = load_model(version_1(name))
    old.save(tmp_path / "model")
    new = load_model(tmp_path / "model")
    assert old.theta_ref == new.theta_ref
    assert old.theta_ref.startswith(f"sha256:{theta_ref}")
    assert old.sample(50, seed=0).equals(new.sample(50, seed=0))
    assert old.replicates(1, np.random.default_rng(0))[0].theta_ref != old.theta_ref


@pytest.mark.parametrize("name", ["marginal", "autoregressive", "copula", "events"])
def test_a_model_of_version_1_may_have_names_that_polars_takes_for_patterns(name, tmp_path):
    names, path = {"pay": "*", "joined": "^.*$", "email": "^e$"}, tmp_path / "model"
    state, _ = model_file.read_state(version_1(name))
    text = json.dumps(state.fields).replace("pay > 0", r"\"*\" > 0")
    for old, new in names.items():
        text = re.sub(f'(?<!"kind": )"{old}"', f'"{new}"', text)
    model_file.write_state(
        State(json.loads(text), state.arrays), path, force=True, confidential=False
    )
    rewrite(path, "model.json", lambda text: json.dumps(json.loads(text) | {"version": 1}))
    expected, model = load_model(version_1(name)).sample(50, seed=0), load_model(path)
    model.save(path, force=True)
    assert given_name(saved := str(model_file.read_state(path)[0].fields)) == saved
    for rows in (model.sample(50, seed=0), load_model(path).sample(50, seed=0)):
        assert rows.columns == [names.get(column, column) for column in expected.columns]
        assert rows.rows() == expected.rows()
