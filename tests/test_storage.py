import errno
import os
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import synthgate as sg
from synthgate.artifacts.signing import KEY_FILE, key_id, signing_key
from synthgate.errors import InputError
from synthgate.storage import (
    atomic_file,
    atomic_folder,
    check_folder,
    check_output,
    outputs,
    record_real_tables,
    scratch_folder,
)
from synthgate.storage.home import ATTESTATION_FILE


@pytest.fixture(autouse=True)
def work(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    umask = os.umask(0o022)
    yield
    os.umask(umask)


@pytest.fixture(params=["hard links", "no hard links"])
def any_file_system(request, monkeypatch):
    def refuse(*_):
        raise PermissionError(errno.EPERM, "Operation not permitted")  # as link(2) does on FAT

    if request.param == "no hard links":
        monkeypatch.setattr(os, "link", refuse)


def write(path, text="new", **options):
    with atomic_file(path, **options) as draft:
        draft.write_text(text)


def made(path, text="old"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)
    return Path(path)


def mode(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


def listed(folder="."):
    return sorted(str(path.relative_to(folder)) for path in Path(folder).rglob("*"))


def test_permissions_bind_a_test_that_is_not_root(not_root):
    Path("secret").touch(0)
    with pytest.raises(PermissionError):
        Path("secret").read_bytes()
    assert not os.access("secret", os.R_OK)
    assert subprocess.run(["cat", "secret"], capture_output=True).returncode == 1


def test_a_file_is_replaced_only_on_request(any_file_system):
    write("a/b/file", "old")
    with pytest.raises(InputError, match="--force"):
        write("a/b/file")
    assert Path("a/b/file").read_text() == "old"
    write("a/b/file", force=True)
    assert (Path("a/b/file").read_text(), listed()) == ("new", ["a", "a/b", "a/b/file"])


def test_a_file_that_appears_during_the_write_is_kept(any_file_system):
    with pytest.raises(InputError, match="appeared"), atomic_file("file"):
        made("file", "theirs")
    assert (Path("file").read_text(), listed()) == ("theirs", ["file"])


def test_a_write_that_fails_leaves_the_old_file_and_no_folder():
    made("file")
    for path in ("file", "new/deep/file"):
        with (
            pytest.raises(InputError, match=f"Cannot write {path}: No space left"),
            atomic_file(path, force=True),
        ):
            Path("/dev/full").write_text("rows")
    assert (Path("file").read_text(), listed()) == ("old", ["file"])


@pytest.mark.parametrize(
    "output", ["real", "./x/../real", "soft", "hard", "parts/1", "parts/new", "outside", "via/new"]
)
def test_an_input_is_never_written_by_any_name(output):
    Path("soft").symlink_to(made("real"))
    Path("hard").hardlink_to("real")
    made("parts/1")
    Path("parts/2").symlink_to(made("outside").absolute())
    Path("via").symlink_to("parts")
    with pytest.raises(InputError, match="this run reads it"):
        check_output(output, force=True, inputs=[None, np.zeros(2), "real", Path("parts")])


@pytest.mark.parametrize("exists", [False, True])
@pytest.mark.parametrize("folder", ["home", "another"])
@pytest.mark.parametrize(
    "name",
    [
        "signing-key.pem",
        "Signing-Key.PEM",
        "ledger.sqlite",
        "ledger.sqlite-journal",
        "models/0123456789abcdef.synthgate",
    ],
)
def test_the_files_of_any_data_folder_are_never_written(home, folder, name, exists):
    path = (home if folder == "home" else Path(folder)) / name
    if exists:
        Path("link").symlink_to(made(path))
        for each in (path, "link"):
            with pytest.raises(InputError, match="Cannot write"):
                write(each, force=True)
    with pytest.raises(InputError, match="Cannot write"):
        check_output(path, force=True)


def test_a_key_or_a_ledger_is_known_under_any_name():
    signing_key("other")
    sg.Ledger("other").spend("table", ["x"], 1.0, 0.0, "external", "")
    Path("a").hardlink_to("other/signing-key.pem")
    Path("b").write_bytes(Path("other/ledger.sqlite").read_bytes())
    for name in "ab":
        with pytest.raises(InputError, match="never replaced"):
            write(name, force=True)


def test_no_output_takes_the_place_of_a_data_folder_to_come():
    for place in ("deep", "deep/home", "deep/home/models"):
        with pytest.raises(InputError, match="data folder"):
            check_output(place, force=True, home="deep/home")
        with pytest.raises(InputError, match="data folder"):
            check_folder(place, home="deep/home")
    check_output("deep/home/rows.csv", force=False, home="deep/home")
    check_output("models/mine.synthgate", force=False, home="deep/home")
    assert listed() == []


def test_a_real_table_of_an_earlier_run_is_never_replaced(home):
    record_real_tables([made("real"), None, made("parts/1").parent])
    record_real_tables(["real"])
    Path("hard").hardlink_to("real")
    for name in ("real", "hard", "parts/1"):
        with pytest.raises(InputError, match="a real table"):
            write(name, force=True)
    write(made("other"), force=True)
    (record,) = home.iterdir()
    assert (mode(record), record.read_bytes().count(b"\0")) == (0o600, 2)


@pytest.mark.parametrize("output", ["out/report.html", "out/new.csv", "out/more/new.csv"])
def test_nothing_is_written_into_a_signed_release(output):
    for name in ("report.html", "manifest.synth.json", "attestation.dsse.json"):
        made(f"out/{name}")
    with pytest.raises(InputError, match="signed release"):
        write(output, force=True)
    with pytest.raises(InputError, match="signed release"):
        check_folder("out/second")


@pytest.mark.parametrize(
    ("before", "confidential", "after"),
    [
        (None, False, 0o644),
        (None, True, 0o600),
        (0o600, False, 0o600),
        (0o664, False, 0o664),
        (0o664, True, 0o600),
    ],
)
def test_a_file_keeps_its_mode_and_nobody_else_reaches_its_draft(before, confidential, after):
    if before:
        made("file").chmod(before)
    with atomic_file("file", force=True, confidential=confidential) as draft:
        assert mode(draft.relative_to(Path.cwd()).parts[0]) == 0o700
        assert mode(draft) == (0o600 if confidential else 0o644)
    assert mode("file") == after


def test_a_link_is_written_through_and_stays_a_link():
    Path("link").symlink_to(made("far/file"))
    with pytest.raises(InputError, match="--force"):
        write("link")
    write("link", force=True)
    assert (Path("link").is_symlink(), Path("far/file").read_text()) == (True, "new")


def test_a_pipe_or_a_device_is_written_to_and_never_replaced():
    os.mkfifo("pipe")
    reader = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)
    for path in ("pipe", os.devnull):
        check_output(path, force=False)
        write(path, confidential=True)
    assert os.read(reader, 10) == b"new"
    os.close(reader)
    assert (Path("pipe").is_fifo(), Path(os.devnull).is_char_device()) == (True, True)


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        ("x" * 256, "too long"),
        (f"new/{'x' * 256}/more", "too long"),
        ("dangling", "does not exist"),
        ("dangling/more", "does not exist"),
        ("loop", "does not exist"),
        ("file/more", "not a folder"),
        ("locked/new", "not writable"),
        ("closed/new", "Permission denied"),
        ("", "not the name"),
        ("a\0b", "not the name"),
    ],
)
def test_a_place_that_cannot_be_written_is_refused_beforehand(not_root, output, cause):
    Path("dangling").symlink_to("unmounted/disk")
    Path("loop").symlink_to("loop")
    made("file")
    Path("locked").mkdir(0o500)
    Path("closed").mkdir(0)
    with pytest.raises(InputError, match=cause):
        check_output(output, force=True)
    with pytest.raises(InputError, match=cause):
        check_folder(output)
    Path("closed").rmdir()
    assert listed() == ["dangling", "file", "locked", "loop"]


def test_the_longest_name_can_be_written():
    write("x" * 255)
    check_folder("y" * 255)
    with atomic_folder(Path("y" * 255), last=ATTESTATION_FILE) as draft:
        made(draft / "a")
    assert listed() == ["x" * 255, "y" * 255, "y" * 255 + "/a"]


def test_a_write_protected_file_is_not_replaced(not_root):
    made("file").chmod(0o444)
    with pytest.raises(InputError, match="write-protected"):
        write("file", force=True)


def test_an_existing_folder_is_filled_with_the_signature_last(any_file_system, monkeypatch):
    order, place = [], outputs.place_new
    monkeypatch.setattr(outputs, "place_new", lambda a, b: order.append(b.name) or place(a, b))
    with atomic_folder(Path(), last=ATTESTATION_FILE) as draft:
        for name in ("a", ATTESTATION_FILE, "z"):
            made(draft / name)
    assert (order, listed()) == (["a", "z", ATTESTATION_FILE], ["a", ATTESTATION_FILE, "z"])


def test_a_folder_that_another_run_filled_is_left_as_it_is(any_file_system):
    def fill(draft):
        made(draft / "a"), made(draft / "b"), made("out/b", "theirs")

    with (
        pytest.raises(InputError, match="appeared"),
        atomic_folder(Path("out"), last=ATTESTATION_FILE) as draft,
    ):
        fill(draft)
    assert (listed(), Path("out/b").read_text()) == (["out", "out/b"], "theirs")


def test_a_draft_in_use_survives_another_runs_cleaning():
    clean = "from synthgate.storage import check_output; check_output('other', force=False)"
    with atomic_file("file") as draft:
        draft.write_text("new")
        subprocess.run([sys.executable, "-c", clean], check=True)
    assert Path("file").read_text() == "new"


def test_scratch_goes_to_the_data_folder_if_there_is_no_temporary_one(home, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", None)
    monkeypatch.setattr("tempfile._candidate_tempdir_list", lambda: ["missing"])
    with scratch_folder() as scratch:
        assert scratch.is_relative_to(home)
    assert listed(home) == []


def test_a_disk_that_is_nearly_full_is_refused_beforehand(monkeypatch):
    monkeypatch.setattr("synthgate.storage.drafts._LEAST_FREE_BYTES", 2**70)
    with pytest.raises(InputError, match="Cannot write out: No space left"):
        check_folder("out")
    with pytest.raises(InputError, match=r"No space left .* TMPDIR"), scratch_folder():
        pass


def test_a_user_with_no_home_can_write_and_is_told_where_to_put_the_ledger(monkeypatch):
    for name in ("SYNTHGATE_HOME", "HOME", "XDG_DATA_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)  # as for a container's arbitrary user
    write(made("file"), force=True)
    with pytest.raises(InputError, match="set SYNTHGATE_HOME"):
        signing_key()
    assert listed() == ["file"]


def test_first_runs_at_once_share_one_private_key(any_file_system, home):
    with ThreadPoolExecutor(4) as pool:
        ids = set(pool.map(lambda _: key_id(signing_key().public_key()), range(4)))
    assert (len(ids), listed(home), mode(home / KEY_FILE)) == (1, [KEY_FILE], 0o600)


def test_a_key_out_of_reach_is_not_taken_for_a_damaged_or_a_missing_one(not_root, home):
    signing_key()
    for path, usual in ((home / KEY_FILE, 0o600), (home, 0o700)):
        path.chmod(0)
        with pytest.raises(InputError, match=r"Cannot read the key .* Permission denied"):
            signing_key()
        path.chmod(usual)
    (home / KEY_FILE).unlink()
    (home / KEY_FILE).symlink_to("unmounted/key.pem")
    with pytest.raises(InputError, match=r"Cannot read the key .* No such file"):
        signing_key()


def test_saved_resamples_are_confidential_and_replaced_only_on_request():
    def save(**options):
        sg.bootstrap_metrics(np.arange(9.0), {"mean": np.mean}, B=20, save="b.npz", **options)

    made("b.npz")
    with pytest.raises(InputError, match="already exists"):
        save()
    save(force=True)
    assert (mode("b.npz"), np.load("b.npz")["samples"].shape) == (0o600, (1, 20))
