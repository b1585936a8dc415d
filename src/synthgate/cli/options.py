"""Every command's options. Parsing them imports no library, so that `--help` is quick."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NoReturn

from synthgate import __version__
from synthgate.cli.output import print_verbatim
from synthgate.errors import InputError


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see `{self.prog} --help`).")

    def _print_message(self, message: str, file: object = None) -> None:
        """Help and the version, which argparse would drop in silence if it could not write them."""
        print_verbatim(message)


class _StreamFormats:
    """Listing them imports Polars, so it waits until argparse asks."""

    def __iter__(self) -> Iterator[str]:
        from synthgate.io.registry import stream_formats

        return iter(stream_formats())


def parse(words: list[str]) -> Namespace:
    """The options, with the name of their `command`."""
    parser = _Parser(
        prog="synthgate",
        description="Synthetic data with error bars that hold, privacy accounting and signed "
        "releases.",
        epilog="Exit status: 0 pass, 1 fail, 2 bad input, 3 inconclusive, 70 a fault of ours.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"synthgate {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (add_options, summary) in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if name in words:
            add_options(command)
    return parser.parse_args(words)


def _whole_number(text: str) -> int:
    if not text.replace("_", "").isdecimal():
        raise ArgumentTypeError(f"{text!r} is not a whole number of 0 or more")
    return int(text)


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _share(text: str) -> tuple[str, str, float]:
    column, _, rest = text.partition("=")
    level, colon, share = rest.rpartition(":")
    if colon:
        with suppress(ValueError):
            return column, level, float(share)
    raise ArgumentTypeError(f"{text!r} is not COLUMN=LEVEL:SHARE, as in sex=F:0.5")


_HOLDOUT = "real rows that the generator never saw"
_OF_A_DATABASE = ("--table", "--public")
_OF_A_RUN = (*_OF_A_DATABASE, "--spec", "--encoding", "--drop", "--seed", "--scheduler", "--json")
_SHARED: dict[str, dict[str, Any]] = {
    "--json": {"action": "store_true", "help": "print the result as JSON"},
    "--force": {"action": "store_true", "help": "replace the output if it exists"},
    "--spec": {"metavar": "FILE", "help": "public declarations and policy, in TOML"},
    "--encoding": {"help": "encoding of text files (default: UTF-8)"},
    "--scheduler": {"metavar": "ADDRESS", "help": "run on this Dask cluster"},
    "--seed": {
        "type": _whole_number,
        "metavar": "S",
        "help": "seed for fitting, sampling and resampling; it never reaches privacy noise",
    },
    "--table": {
        "type": _names,
        "action": "extend",
        "metavar": "NAMES",
        "help": "tables or views of a database to use: a,b (default: all its tables)",
    },
    "--public": {
        "type": _names,
        "action": "extend",
        "metavar": "NAMES",
        "help": "tables of a database that hold nothing personal, and are copied as they are",
    },
    "--drop": {
        "type": _names,
        "action": "extend",
        "metavar": "COLUMNS",
        "help": "columns to leave out: a,b",
    },
}


def _add_shared(parser: ArgumentParser, *options: str) -> None:
    for option in options:
        parser.add_argument(option, **_SHARED[option])


def _add_run_options(parser: ArgumentParser) -> None:
    _add_shared(parser, *_OF_A_RUN)
    add = parser.add_argument_group("privacy").add_argument
    add("--epsilon", type=float, metavar="E", help="budget to spend (default: 3)")
    add("--delta", type=float, metavar="D", help="its δ (default: 1e-9)")
    add("--no-dp", action="store_true", help="give up differential privacy")
    add("--unit", metavar="COLUMN|row", help="the column that identifies a person, or `row`")
    add("--order", metavar="COLUMN", help="the column that puts each person's rows in sequence")
    add(
        "--max-rows",
        type=_whole_number,
        metavar="K",
        help="rows of each unit that count (default: chosen privately, or 5 if drawn one by one)",
    )


def _release(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "real", metavar="REAL", help="the real table, a database, or a folder or workbook of tables"
    )
    add("-o", "--output", metavar="DIR", help="a new folder for the release")
    add("--rows", type=_whole_number, metavar="N", help="rows to draw (default: about REAL's)")
    add("--model", metavar="MODEL", help="gate a saved model; needs --holdout")
    add("--synthetic", metavar="FILE", help="gate another tool's rows; needs --no-dp")
    add("--holdout", metavar="FILE", help=_HOLDOUT)
    add("--dry-run", action="store_true", help="say what to expect, and spend and write nothing")
    _add_run_options(parser)


def _rejudge(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", metavar="DIR", help="a folder that `release` or `rejudge` wrote")
    add("-o", "--output", metavar="NEW", required=True, help="a new folder for the result")
    add("--spec", metavar="FILE", required=True, help="the whole new policy, in TOML")
    _add_shared(parser, "--json")


def _verify(parser: ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", help="the release folder")
    parser.add_argument("--key", metavar="PUBLIC.pem", help="key to trust (default: your own)")
    _add_shared(parser, "--json")


def _load(parser: ArgumentParser) -> None:
    _verify(parser)
    add = parser.add_argument
    add("database", metavar="DATABASE", help="a .sqlite or .duckdb file, or a postgresql:// URL")
    add("--table", metavar="NAME", help="a name for a release's only table")


def _evaluate(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("real", metavar="REAL", help="a table, .npy or .npz, or a folder of images")
    add("syn", metavar="SYN", help="the synthetic counterpart")
    add("--holdout", metavar="FILE", help=f"{_HOLDOUT}; adds disclosure tests")
    metrics = "tv, w1, pair_tv, mmd, impossible, ties, covg, js, kl, fid, detection and others"
    add("--metrics", type=_names, metavar="a,b", help=f"of {metrics}")
    add("--target", metavar="COLUMN", help="the column that utility_gap predicts")
    add(
        "--unit",
        metavar="COLUMN",
        help="the column that identifies a person; judges their rows together",
    )
    add("--order", metavar="COLUMN", help="the column that puts each person's rows in sequence")
    add("--backbone", metavar="MODEL", help="Hugging Face model that embeds images")
    add("--html", metavar="FILE", help="also write a confidential report")
    _add_shared(parser, "--force", *_OF_A_RUN)


def _fit(parser: ArgumentParser) -> None:
    parser.add_argument("real", metavar="REAL", help="the real table or tables; every row is used")
    parser.add_argument("-o", "--output", metavar="MODEL", required=True, help="the model file")
    _add_shared(parser, "--force")
    _add_run_options(parser)


def _sample(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a model saved by `fit`")
    add(
        "-o",
        "--output",
        metavar="FILE",
        required=True,
        help="the table, FOLDER/ for partitions or related tables, or - for standard output",
    )
    add(
        "--rows",
        type=_whole_number,
        metavar="N",
        help="rows to draw (default: as many as were fitted; to standard output, without end)",
    )
    add("--where", metavar="EXPR", help="a condition that every row meets")
    add(
        "--share",
        type=_share,
        action="append",
        default=[],
        metavar="COLUMN=LEVEL:SHARE",
        help="rebalance a column, as in sex=F:0.5; may be repeated",
    )
    add("--rate", type=float, metavar="R", help="at most R rows a second")
    add(
        "--format",
        choices=_StreamFormats(),
        default="csv",
        metavar="NAME",
        help="of standard output: %(choices)s (default: csv)",
    )
    _add_shared(parser, "--force", "--seed", "--scheduler", "--json")


def _init(parser: ArgumentParser) -> None:
    parser.add_argument(
        "real", metavar="REAL", help="the table, or a folder, workbook or database of several"
    )
    parser.add_argument("-o", "--output", metavar="FILE", help="a new file (default: print it)")
    _add_shared(parser, "--force", *_OF_A_DATABASE, "--spec", "--encoding")


def _budget(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("dataset", nargs="?", metavar="DATASET", help="a data set's name (default: show all)")
    add("--table", metavar="FILE", help="the data set that this table or folder is, by its columns")
    _add_shared(parser, "--public")
    add("--unit", metavar="COLUMN|row", help="whom a spend protects; it also identifies a table")
    add("--cap-epsilon", type=float, metavar="E", help="set the cap on its total ε")
    add("--cap-delta", type=float, metavar="D", help="set the cap on its total δ")
    add("--spend-epsilon", type=float, metavar="E", help="record ε spent with another tool")
    add("--spend-delta", type=float, metavar="D", help="the δ of that spend (default: 0)")
    add("--note", default="", metavar="TEXT", help="the reason, kept beside the change")
    add("--rename", metavar="NAME", help="move its history to NAME, joining any that NAME has")
    add(
        "--restate-unit",
        nargs=2,
        metavar=("OLD", "NEW"),
        help="record that its runs so far by the unit OLD, or `unknown`, protect each NEW",
    )
    _add_shared(parser, "--spec", "--encoding", "--json")


def _key(parser: ArgumentParser) -> None:
    _add_shared(parser, "--json")


def _monitor(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("reference", metavar="REFERENCE", help="the table the stream should be like")
    add("stream", metavar="STREAM", nargs="?", help="CSV or JSON Lines (default: standard input)")
    add("-o", "--output", metavar="FILE", help="write the JSON lines here")
    _add_shared(parser, "--force")
    add("--follow", action="store_true", help="wait for the file to grow")
    add("--checkpoint", metavar="FILE", help="save progress here, and resume from it")
    add("--drop", type=_names, action="extend", metavar="COLUMNS", help="columns not to watch: a,b")
    add("--weights", metavar="COLUMN", help="a column of row weights")
    _add_shared(parser, "--spec", "--encoding", "--json")

    group = parser.add_argument_group("windows")
    add = group.add_argument
    length = group.add_mutually_exclusive_group()
    length.add_argument(
        "--rows", type=_whole_number, metavar="N", help="rows in each (default: 500)"
    )
    length.add_argument("--span", type=float, metavar="SECONDS", help="time in each, on --time")
    add("--time", metavar="COLUMN", help="the column of event times")
    add("--step", type=float, help="rows or seconds between them (default: no overlap)")
    add("--lateness", type=float, metavar="SECONDS", help="wait so long for rows out of order")
    add = parser.add_argument_group("alarms").add_argument
    add("--alpha", type=float, metavar="P", help="chance of ever a false alarm (default: 0.05)")
    add(
        "--tolerance", type=float, metavar="SHARE", help="a change in shares to ignore (default: 0)"
    )


def _demo(parser: ArgumentParser) -> None:
    parser.add_argument("-o", "--output", metavar="DIR", help="default: a new temporary folder")
    _add_shared(parser, "--seed", "--json")


# Each is run by `run_NAME` in `commands`, or else by `run` in the module of its name.
_COMMANDS: dict[str, tuple[Callable[[ArgumentParser], None], str]] = {
    "release": (_release, "make synthetic data, gate it, and sign it if it passes"),
    "rejudge": (_rejudge, "judge a release's measurements by another policy; spends nothing"),
    "verify": (_verify, "check a release folder against a key you trust"),
    "load": (_load, "verify a release, and create its tables in a database"),
    "evaluate": (_evaluate, "measure a synthetic table against the real one"),
    "fit": (_fit, "fit a model and save it"),
    "sample": (_sample, "draw rows from a saved model"),
    "init": (_init, "write a commented spec, with the keys of related tables"),
    "budget": (_budget, "show and manage the privacy ledger"),
    "key": (_key, "print the public signing key"),
    "monitor": (_monitor, "judge a stream, window by window, against a reference"),
    "demo": (_demo, "release and verify a simulated table"),
}
