"""`synthgate monitor`: judge a stream, window by window, against a reference."""

import logging
from argparse import ArgumentParser, Namespace

from synthgate.cli.options import add_force, add_json, add_spec, names, spec_of, whole_number
from synthgate.cli.output import Exit

log = logging.getLogger(__name__)

_WINDOW_OPTIONS = ("rows", "span", "step", "lateness", "alpha", "tolerance")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "reference", metavar="REFERENCE", help="the table the stream should be like"
    )
    parser.add_argument(
        "stream", metavar="STREAM", nargs="?", help="CSV or JSON Lines (default: standard input)"
    )
    parser.add_argument("-o", "--output", metavar="FILE", help="write the JSON lines here")
    add_force(parser)
    parser.add_argument("--follow", action="store_true", help="wait for the file to grow")
    parser.add_argument(
        "--checkpoint", metavar="FILE", help="save progress here, and resume from it"
    )
    parser.add_argument(
        "--drop", type=names, action="extend", metavar="COLUMNS", help="columns not to watch: a,b"
    )
    parser.add_argument("--weights", metavar="COLUMN", help="a column of row weights")
    add_spec(parser)
    add_json(parser)

    group = parser.add_argument_group("windows")
    length = group.add_mutually_exclusive_group()
    length.add_argument(
        "--rows", type=whole_number, metavar="N", help="rows in each (default: 500)"
    )
    length.add_argument("--span", type=float, metavar="SECONDS", help="time in each, on --time")
    group.add_argument("--time", metavar="COLUMN", help="the column of event times")
    group.add_argument(
        "--step", type=float, help="rows or seconds between them (default: no overlap)"
    )
    group.add_argument(
        "--lateness", type=float, metavar="SECONDS", help="wait so long for rows out of order"
    )
    group = parser.add_argument_group("alarms")
    group.add_argument(
        "--alpha", type=float, metavar="P", help="chance of ever a false alarm (default: 0.05)"
    )
    group.add_argument(
        "--tolerance", type=float, metavar="SHARE", help="a change in shares to ignore (default: 0)"
    )


def run(arguments: Namespace) -> int:
    from synthgate.monitor.watch import watch

    spec = spec_of(arguments)
    window = spec.time.window.model_dump(exclude_unset=True)
    if arguments.rows is not None:
        window.pop("span", None)
    given = {name: getattr(arguments, name) for name in _WINDOW_OPTIONS}
    window |= {name: value for name, value in given.items() if value is not None}
    spec = spec.overridden("time", column=arguments.time, window=window)
    spec = spec.overridden("evaluation", weights=arguments.weights)
    totals = watch(
        arguments.reference,
        arguments.stream,
        None if arguments.output == "-" else arguments.output,
        spec=spec.dropping(arguments.drop),
        follow=arguments.follow,
        checkpoint=arguments.checkpoint,
        force=arguments.force,
    )
    log.info(
        f"{totals.result.upper()}: {totals.alarms:,} alarms in {totals.windows:,} windows of "
        f"{totals.rows:,} rows; {totals.late:,} late rows and {totals.malformed:,} malformed lines."
    )
    return Exit[totals.result.upper()]
