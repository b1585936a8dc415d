"""What the commands write, under a user's permissions and with streams that fail."""

import os
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

import synthgate as sg
from tests.support import COPULA, people

pytestmark = pytest.mark.usefixtures("not_root")

# No noise can fail these, so a release of two columns of coin flips is always signed.
LOOSE = "[tolerances]\ntv = 1\npair_tv = 1\nmmd = 2\nimpossible = 1\nties = 9\ncovg = 0\n"
RELEASE = ["release", "coins.csv", "--spec", "loose.toml", "--rows", "200"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    sg.fit(people(300), folder / "m", no_dp=True, spec=COPULA, home=folder / "home")
    return folder / "m"


@pytest.fixture(autouse=True)
def files(cli, model):
    shutil.copy(model, "m")
    people(300).write_csv("real.csv")
    Path("coins.csv").write_text("x,y\n" + "a,a\na,b\nb,a\nb,b\n" * 750)
    Path("loose.toml").write_text(LOOSE)
    Path("copula.toml").write_text('[generator]\nkind = "copula"\n')


def in_shell(words, redirection):
    command = ["sh", "-c", f'exec "$@" {redirection}', "sh", sys.executable, "-m", "synthgate"]
    return subprocess.run([*command, *words], capture_output=True, text=True)


@pytest.mark.parametrize(
    ("words", "output", "mode"),
    [
        ("sample m -o", "out.csv", 0o640),
        ("init real.csv -o", "out.toml", 0o640),
        ("fit real.csv --no-dp --spec copula.toml -o", "out.model", 0o600),
        ("evaluate real.csv real.csv --metrics tv --html", "out.html", 0o600),
    ],
)
def test_an_output_is_replaced_only_with_force(cli, words, output, mode):
    path = Path(output)
    path.write_bytes(b"mine")
    path.chmod(0o640)
    status, _, message = cli(*words.split(), output)
    assert (status, "--force" in message, path.read_bytes()) == (2, True, b"mine")
    assert cli(*words.split(), output, "--force")[0] in (0, 1)
    assert (path.read_bytes() != b"mine", stat.S_IMODE(path.stat().st_mode)) == (True, mode)


@pytest.mark.parametrize(
    "words",
    [
        "fit real.csv --spec copula.toml -o copula.toml",
        "fit real.csv -o {home}/ledger.sqlite",
        "fit real.csv -o {home}/signing-key.pem",
        "fit real.csv -o {home}",
        "init real.csv -o real.csv",
        "init real.csv --spec copula.toml -o copula.toml",
        "sample m -o m.csv",
    ],
)
def test_force_never_reaches_an_input_the_key_or_the_ledger(cli, home, words):
    Path("m.csv").symlink_to("m")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    status, _, message = cli(*words.format(home=home).split(), "--force")
    assert (status, "Cannot write" in message, home.exists()) == (2, True, False)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_sample_never_replaces_the_table_that_was_fitted(cli):
    before = Path("real.csv").read_bytes()
    assert cli("fit", "real.csv", "-o", "new", "--no-dp", "--spec", "copula.toml")[0] == 0
    for force in ([], ["--force"]):
        status, _, message = cli("sample", "new", "-o", "real.csv", *force)
        assert (status, "a real table" in message) == (2, True)
    assert Path("real.csv").read_bytes() == before


@pytest.mark.parametrize("words", [RELEASE, ["sample", "m"]])
def test_the_current_folder_is_filled_and_stays_itself(cli, monkeypatch, words):
    words = [Path(word).absolute() if Path(word).exists() else word for word in words]
    folder = Path("locked/out").absolute()
    folder.mkdir(0o700, parents=True)
    folder.parent.chmod(0o500)  # so that it can no more be renamed than a mount point
    monkeypatch.chdir(folder)
    before = folder.stat()
    assert cli(*words, "-o", ".")[0] == 0
    assert (folder.stat().st_ino, folder.stat().st_mode) == (before.st_ino, before.st_mode)
    assert sg.verify(".") if words[0] == "release" else sg.read_table(".").height == 300
    assert not list(folder.glob(".*"))


@pytest.mark.parametrize("output", ["locked", "locked/new", "dangling", "x" * 256, "{home}", "."])
def test_a_release_that_could_not_be_written_spends_nothing(cli, home, output):
    Path("locked").mkdir(0o500)
    Path("dangling").symlink_to("unmounted")
    status, _, message = cli(*RELEASE, "-o", output.format(home=home))
    assert (status, message.count("\n"), home.exists()) == (2, 1, False)


@pytest.mark.parametrize("mode", [0o600, 0])
def test_a_damaged_or_unreadable_key_stops_a_release_before_it_spends(cli, home, mode):
    home.mkdir()
    (home / "signing-key.pem").write_text("oops")
    (home / "signing-key.pem").chmod(mode)
    status, _, message = cli(*RELEASE, "-o", "out")
    assert (status, ("damaged" if mode else "Permission denied") in message) == (2, True)
    assert sg.Ledger().standings() == []


def test_rows_go_to_a_named_pipe_or_the_null_device(cli):
    os.mkfifo("pipe.jsonl")
    reader = os.open("pipe.jsonl", os.O_RDONLY | os.O_NONBLOCK)
    assert cli("sample", "m", "--rows", 5, "-o", "pipe.jsonl") == (0, "", "")
    assert pl.read_ndjson(os.read(reader, 4096)).shape == (5, 4)
    os.close(reader)
    assert cli("sample", "m", "-o", os.devnull) == (0, "", "")
    assert "No space left" in cli("sample", "m", "-o", "/dev/full")[2]


@pytest.mark.parametrize(
    "words",
    [
        "sample m -o out.csv --rate 1e308",
        "sample m -o out.csv --rate 1e-320",
        "sample m -o out.csv --share sex=F:0.5 --share sex=F:0.2",
        "sample m -o out/ --scheduler=",
        "verify closed/out",
        "evaluate closed/a.npy closed/b.npy",
        "init real.csv -o /",
        f"demo -o out --seed {2**70}",
    ],
)
def test_odd_arguments_and_closed_folders_exit_2(cli, words):
    Path("closed").mkdir(0)
    status, output, message = cli(*words.split())
    assert (status, output, message.count("\n"), list(Path().glob("out*"))) == (2, "", 1, [])


def test_a_release_needs_no_standard_error():
    result = in_shell([*RELEASE, "-o", "out", "--json"], "2>/dev/full")
    assert (result.returncode, result.stdout[0], bool(sg.verify("out"))) == (0, "{", True)


@pytest.mark.parametrize("redirection", ["2>&-", "2>/dev/full"])
def test_an_error_that_cannot_be_told_keeps_its_status(redirection):
    result = in_shell(["frobnicate"], redirection)
    assert (result.returncode, result.stdout) == (2, "")


def test_no_file_is_opened_on_a_closed_standard_error():
    opened = "from synthgate.cli.main import main; main([]); print(open('m').fileno())"
    command = ["sh", "-c", 'exec "$@" 2>&- <&-', "sh", sys.executable, "-c", opened]
    assert int(subprocess.check_output(command)) > 2


def test_a_closed_standard_output_is_refused_before_the_spend(home):
    result = in_shell([*RELEASE, "-o", "out"], ">&-")
    assert (result.returncode, "closed" in result.stderr, home.exists()) == (2, True, False)


@pytest.mark.parametrize("words", ["key", "--version", "sample m -o - --rows 3"])
def test_a_result_that_could_not_be_written_is_no_success(words):
    result = in_shell(words.split(), ">/dev/full")
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert "standard output: No space left" in result.stderr


def test_a_release_is_whole_though_nobody_reads_its_streams():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "synthgate", *RELEASE, "-o", "out"]
    status = subprocess.run(command, stdout=writer, stderr=writer).returncode
    os.close(writer)
    assert (status, bool(sg.verify("out"))) == (141, True)


COMPILED = """
import resource, sys
from synthgate.compiling import compiled

@compiled
def double(x):
    return 2 * x

if sys.argv[1] == "full":
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
print(double(21))
"""


@pytest.mark.parametrize("cache", ["read-only", "full"])
def test_compiled_code_needs_no_cache(cache):
    Path("site").mkdir()
    Path("site/compiled.py").write_text(COMPILED)
    Path("site").chmod(0o500 if cache == "read-only" else 0o700)
    caches = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], "site")
    command = [sys.executable, "site/compiled.py", cache]
    assert subprocess.check_output(command, env=os.environ | caches) == b"42\n"


def test_a_workbook_that_outgrows_the_disk_leaves_no_rows():
    Path("temporary").mkdir()
    limited = ["sh", "-c", 'ulimit -f 16; TMPDIR=temporary exec "$@"', "sh", sys.executable]
    command = [*limited, "-m", "synthgate", "sample", "m", "-o", "out.xlsx"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert "Cannot write out.xlsx: File too large" in result.stderr
    assert [*Path("temporary").iterdir(), *Path().glob("*out*"), *Path().glob(".*")] == []
