import base64
import json
import shutil
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import synthgate as sg
from synthgate.artifacts.attestation import PREDICATE_TYPE, attest, files_in
from synthgate.artifacts.signing import KEY_FILE, key_id, public_pem, signing_key

ENVELOPE = "attestation.dsse.json"


def signed(folder, key, verdict="pass"):
    folder.mkdir(exist_ok=True)
    manifest = {
        "verdict": {"result": verdict},
        "privacy": {"epsilon": 3, "delta": 0, "unit": "row"},
    }
    (folder / "manifest.synth.json").write_text(json.dumps(manifest))
    (folder / "report.html").write_text("<p>")
    (folder / "synthetic.csv").write_text("a\n1\n")
    (folder / ENVELOPE).unlink(missing_ok=True)
    (folder / ENVELOPE).write_text(attest(files_in(folder), {}, key))
    return folder


@pytest.fixture
def folder(tmp_path):
    return signed(tmp_path / "out", signing_key())


def pem_of(key, path):
    path.write_text(public_pem(key.public_key()))
    return path


def test_the_key_is_made_once_for_its_owner_alone(home):
    with ThreadPoolExecutor(8) as pool:
        ids = set(pool.map(lambda _: key_id(signing_key().public_key()), range(8)))
    assert len(ids) == 1
    assert stat.S_IMODE((home / KEY_FILE).stat().st_mode) == 0o600
    assert [path.name for path in home.iterdir()] == [KEY_FILE]


def test_a_damaged_key_is_refused_and_left_as_it_is(home):
    signing_key()
    (home / KEY_FILE).write_text("oops")
    with pytest.raises(sg.InputError, match="damaged"):
        signing_key()
    assert (home / KEY_FILE).read_text() == "oops"


def relink(folder):
    shutil.move(folder / "synthetic.csv", folder.parent / "elsewhere.csv")
    (folder / "synthetic.csv").symlink_to(folder.parent / "elsewhere.csv")


@pytest.mark.parametrize(
    ("tamper", "problem"),
    [
        (lambda f: (f / "synthetic.csv").write_text("a\n2\n"), "synthetic.csv was changed"),
        (lambda f: (f / "report.html").unlink(), "report.html is missing"),
        (lambda f: (f / ".hidden").touch(), ".hidden was added"),
        (lambda f: (f / "more").mkdir(), "more was added"),
        (lambda f: (f / ENVELOPE).unlink(), "is missing"),
        (lambda f: (f / ENVELOPE).write_text("[" * 100_000), "not a well-formed"),
        (lambda f: (f / ENVELOPE).write_text(" " * 2_000_000), "too large"),
        (lambda f: signed(f, signing_key(), "inconclusive"), "not a pass"),
        (relink, "not a plain file"),
    ],
)
def test_any_tampering_fails(folder, tamper, problem):
    assert sg.verify(folder)
    tamper(folder)
    result = sg.verify(folder)
    assert not result
    assert problem in " ".join(result.problems)


@pytest.mark.parametrize("name", [".DS_Store", "._synthetic.csv", "Thumbs.db", "desktop.ini"])
def test_a_file_manager_s_file_fails_with_a_remedy_that_works(folder, name):
    (folder / name).write_text("anything at all")
    (folder / "more.csv").touch()
    hinted, plain = sorted(sg.verify(folder).problems, key=len, reverse=True)
    assert f"delete {folder / name} and verify again" in hinted
    assert plain == "more.csv was added after signing."
    (folder / "more.csv").unlink()
    assert not sg.verify(folder)
    (folder / name).unlink()
    assert sg.verify(folder)


def test_a_key_in_the_folder_is_never_trusted(folder, tmp_path):
    stranger = signing_key(tmp_path / "stranger")
    inside = pem_of(stranger, folder / "key.pem")
    signed(folder, stranger)
    assert not sg.verify(folder)
    assert not sg.verify(folder, home=tmp_path / "no-key-yet")
    assert not (tmp_path / "no-key-yet").exists()
    assert sg.verify(folder, inside)


def test_an_envelope_without_a_key_id_or_in_url_safe_base64_verifies(folder):
    envelope = json.loads((folder / ENVELOPE).read_text())
    signature = base64.b64decode(envelope["signatures"][0]["sig"])
    envelope["signatures"] = [{"sig": base64.urlsafe_b64encode(signature).decode()}]
    (folder / ENVELOPE).write_text(json.dumps(envelope))
    assert sg.verify(folder)


def test_a_mutated_envelope_verifies_only_if_its_signed_bytes_are_intact(folder):
    rng, original = np.random.default_rng(0), (folder / ENVELOPE).read_bytes()
    payload = base64.b64decode(json.loads(original)["payload"])
    refused = 0
    for _ in range(400):
        start = rng.integers(len(original))
        junk = bytes(rng.choice(list(b'Az09"{}[],:=\\\xff'), rng.integers(3)).tolist())
        mutated = original[:start] + junk + original[start + rng.integers(3) :]
        (folder / ENVELOPE).write_bytes(mutated)
        if sg.verify(folder):
            assert base64.b64decode(json.loads(mutated)["payload"]) == payload
        else:
            refused += 1
    assert refused > 250


@pytest.mark.external
def test_cosign_accepts_the_attestation_and_refuses_a_changed_file(folder, tmp_path):
    command = [
        "cosign",
        "verify-blob-attestation",
        "--key",
        pem_of(signing_key(), tmp_path / "k.pem"),
    ]
    command += ["--signature", ENVELOPE, "--type", PREDICATE_TYPE, "--insecure-ignore-tlog"]

    def status(name):
        return subprocess.run([*command, name], cwd=folder, capture_output=True).returncode

    assert [status(name) for name in ("synthetic.csv", "report.html")] == [0, 0]
    (folder / "synthetic.csv").write_text("a\n2\n")
    assert status("synthetic.csv") != 0
