"""`synthgate sample`."""

import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from contextlib import closing

from synthgate.cli import options
from synthgate.cli.output import Exit, print_json, print_text
from synthgate.errors import InputError


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a model saved by `fit`")
    parser.add_argument(
        "-o", "--output", metavar="FILE", required=True, help="the table, or - for standard output"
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
    options.add_seed(parser)
    options.add_json(parser)


def run(arguments: Namespace) -> int:
    from synthgate.generators.model import BATCH_ROWS, load_model
    from synthgate.generators.streaming import batch_rows, stream
    from synthgate.storage import is_same_file
    from synthgate.tables.writing import check_output_path, write_stream, write_table

    is_piped = arguments.output == "-"
    if not is_piped:
        check_output_path(arguments.output)
        if is_same_file(arguments.output, arguments.model):
            raise InputError(f"Writing the rows to {arguments.output} would replace the model.")
    model = load_model(arguments.model)
    rows = model.rows if arguments.rows is None and not is_piped else arguments.rows
    shares: dict[str, dict[str, float]] = {}
    for column, level, share in arguments.share:
        shares.setdefault(column, {})[level] = share
    size = BATCH_ROWS if arguments.rate is None else batch_rows(arguments.rate)
    batches = model.batches(
        rows, arguments.seed, where=arguments.where, shares=shares or None, size=size
    )
    with closing(stream(batches, rate=arguments.rate)) as frames:
        if is_piped:
            write_stream(
                frames, sys.stdout.buffer, model.types, model.origin, f".{arguments.format}"
            )
            return Exit.PASS
        write_table(frames, arguments.output, model.types, model.origin)
    if arguments.json:
        print_json({"output": arguments.output, "rows": rows})
    else:
        print_text(f"Wrote {rows:,} rows to {arguments.output}.")
    return Exit.PASS


def _share(text: str) -> tuple[str, str, float]:
    column, _, rest = text.partition("=")
    level, colon, share = rest.rpartition(":")
    try:
        if colon:
            return column, level, float(share)
    except ValueError:
        pass
    raise ArgumentTypeError(f"{text!r} is not COLUMN=LEVEL:SHARE, as in sex=F:0.5")
