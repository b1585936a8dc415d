"""`synthgate init`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from synthgate.cli import options
from synthgate.cli.output import Exit, print_text
from synthgate.errors import InputError


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("real", metavar="REAL", help="the table; no value is taken from its rows")
    parser.add_argument("-o", "--output", metavar="FILE", help="a new file (default: print it)")
    options.add_spec(parser)


def run(arguments: Namespace) -> int:
    from synthgate.storage import written_whole
    from synthgate.workflow.starter import starter_spec

    if arguments.output and Path(arguments.output).exists():
        raise InputError(f"{arguments.output} already exists, and is left as it is.")
    text = starter_spec(arguments.real, options.spec_of(arguments))
    if arguments.output in (None, "-"):
        print(text, end="")
        return Exit.PASS
    with written_whole(arguments.output) as draft:
        draft.write_text(text, encoding="utf-8")
    print_text(f"Wrote {arguments.output}. Edit it, then pass it with --spec.")
    return Exit.PASS
