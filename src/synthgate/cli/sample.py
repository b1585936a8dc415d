"""`synthgate sample`."""

import os
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import IO, Literal

from synthgate.cli.output import Exit, print_json, print_text, writing_results
from synthgate.errors import InputError
from synthgate.io.registry import extension_of, formats, output_format
from synthgate.io.writing import write_stream, write_table
from synthgate.model.model import BATCH_ROWS, load_model
from synthgate.model.streaming import batch_rows, stream
from synthgate.progress import tracked
from synthgate.storage import check_folder, check_output, is_stream, writing_to


def run(arguments: Namespace) -> int:
    output, model = arguments.output, load_model(arguments.model)
    if model.related and (output == "-" or extension_of(output) in formats()):
        raise InputError(
            "This model makes several tables, so it needs a folder: end the output with /."
        )
    kind = _output_kind(arguments, is_folder=model.related is not None)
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
        size = BATCH_ROWS if arguments.rate is None else batch_rows(arguments.rate)
        batches = model.batches(rows, arguments.seed, size=size, **wanted)
        with closing(stream(batches, rate=arguments.rate)) as frames:
            if kind == "stream":  # which may be standard output under another name
                with _open_stream(output, f".{arguments.format}") as (file, extension):
                    write_stream(frames, file, model.types, model.origin, extension)
                return Exit.PASS
            counted = tracked(frames, "Drawing rows", rows or 0, len)
            write_table(counted, output, model.types, model.origin, force=arguments.force)
    if arguments.json:
        print_json({"output": output, "rows": rows})
    else:
        others = f" of {model.related.layout.root}, and the other tables," if model.related else ""
        print_text(f"Wrote {rows:,} rows{others} to {output}.")
    return Exit.PASS


def _output_kind(arguments: Namespace, *, is_folder: bool) -> Literal["file", "folder", "stream"]:
    output = arguments.output
    with writing_to(output):
        is_folder |= output not in ("", "-") and Path(output).is_dir()
    if is_folder or output.endswith(("/", os.sep)):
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
    output_format(output)
    return "file"


@contextmanager
def _open_stream(output: str, extension: str) -> Iterator[tuple[IO[bytes], str]]:
    """The stream and its format. A named pipe's own extension comes before the one given."""
    if output == "-":
        with writing_results():
            yield sys.stdout.buffer, extension
        return
    path = Path(output)
    if path.suffix:
        output_format(path)
    with writing_to(path), path.open("wb") as file:
        yield file, extension_of(path) if path.suffix else extension
