"""`synthgate sample`."""

import os
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Literal

from synthgate.cli import options
from synthgate.cli.output import Exit, print_json, print_text, writing_results
from synthgate.errors import InputError

if TYPE_CHECKING:
    from synthgate.model.model import Model

_Kind = Literal["file", "folder", "stream"]


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a model saved by `fit`")
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        required=True,
        help="the table, FOLDER/ for Parquet partitions, or - for standard output",
    )
    parser.add_argument(
        "--rows",
        type=options.whole_number,
        metavar="N",
        help="rows to draw (default: as many as were fitted; to standard output, without end)",
    )
    parser.add_argument("--where", metavar="EXPR", help="a condition that every row meets")
    parser.add_argument(
        "--share",
        type=_share,
        action="append",
        default=[],
        metavar="COLUMN=LEVEL:SHARE",
        help="rebalance a column, as in sex=F:0.5; may be repeated",
    )
    parser.add_argument("--rate", type=float, metavar="R", help="at most R rows a second")
    parser.add_argument(
        "--format", choices=("csv", "tsv", "jsonl"), default="csv", help="of standard output"
    )
    options.add_force(parser)
    options.add_seed(parser)
    options.add_scheduler(parser)
    options.add_json(parser)


def run(arguments: Namespace) -> int:
    from synthgate.model.model import load_model

    output, kind = arguments.output, _checked_output(arguments)
    model = load_model(arguments.model)
    rows = model.rows if arguments.rows is None and output != "-" else arguments.rows
    shares: dict[str, dict[str, float]] = {}
    for column, level, share in arguments.share:
        if level in shares.setdefault(column, {}):
            raise InputError(f"--share gives {column}={level} twice; give it once.")
        shares[column][level] = share
    wanted = {"where": arguments.where, "shares": shares or None}
    if kind == "folder":
        model.save_partitions(output, rows, arguments.seed, scheduler=arguments.scheduler, **wanted)
    else:
        _write_in_order(model, rows, wanted, kind, arguments)
    if kind == "stream":  # which may be standard output under another name
        return Exit.PASS
    if arguments.json:
        print_json({"output": output, "rows": rows})
    else:
        print_text(f"Wrote {rows:,} rows to {output}.")
    return Exit.PASS


def _checked_output(arguments: Namespace) -> _Kind:
    from synthgate.io.writing import check_extension
    from synthgate.storage import check_folder, check_output, is_stream, writing_to

    output = arguments.output
    with writing_to(output):
        is_folder = output not in ("", "-") and (
            output[-1] in "/" + os.sep or Path(output).is_dir()
        )
    if is_folder:
        if arguments.rate is not None:
            raise InputError("--rate needs one file or standard output, not a folder.")
        check_folder(output)
        return "folder"
    if arguments.scheduler is not None:
        raise InputError("A cluster writes a folder of Parquet files; end the output with /.")
    if output != "-":
        check_output(output, force=arguments.force, inputs=[arguments.model])
    if output == "-" or is_stream(output):
        return "stream"
    check_extension(output)
    return "file"


def _write_in_order(
    model: "Model", rows: int | None, wanted: dict[str, Any], kind: _Kind, arguments: Namespace
) -> None:
    from synthgate.io.writing import write_stream, write_table
    from synthgate.model.model import BATCH_ROWS
    from synthgate.model.streaming import batch_rows, stream

    size = BATCH_ROWS if arguments.rate is None else batch_rows(arguments.rate)
    batches = model.batches(rows, arguments.seed, size=size, **wanted)
    with closing(stream(batches, rate=arguments.rate)) as frames:
        if kind == "file":
            write_table(frames, arguments.output, model.types, model.origin, force=arguments.force)
            return
        with _opened_stream(arguments.output, f".{arguments.format}") as (file, extension):
            write_stream(frames, file, model.types, model.origin, extension)


@contextmanager
def _opened_stream(output: str, extension: str) -> Iterator[tuple[IO[bytes], str]]:
    """The stream and its format. A named pipe's own extension comes before the one given."""
    from synthgate.data.origin import extension_of
    from synthgate.io.writing import check_extension
    from synthgate.storage import writing_to

    if output == "-":
        with writing_results():
            yield sys.stdout.buffer, extension
        return
    path = Path(output)
    if path.suffix:
        check_extension(path)
    with writing_to(path), path.open("wb") as file:
        yield file, extension_of(path) if path.suffix else extension


def _share(text: str) -> tuple[str, str, float]:
    column, _, rest = text.partition("=")
    level, colon, share = rest.rpartition(":")
    try:
        if colon:
            return column, level, float(share)
    except ValueError:
        pass
    raise ArgumentTypeError(f"{text!r} is not COLUMN=LEVEL:SHARE, as in sex=F:0.5")
