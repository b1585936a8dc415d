"""Choosing a command, and turning every error into one sentence and an exit status."""

import io
import logging
import os
import sys
from argparse import ArgumentParser
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from synthgate import __version__
from synthgate.cli.output import Exit, printable
from synthgate.errors import BudgetExceededError, InputError

COMMANDS = {
    "release": "make synthetic data, gate it, and sign it if it passes",
    "verify": "check a release folder against a key you trust",
    "evaluate": "measure a synthetic table against the real one",
    "fit": "fit a model and save it",
    "sample": "draw rows from a saved model",
    "init": "write a commented spec for a table",
    "budget": "show and manage the privacy ledger",
    "key": "print the public signing key",
    "monitor": "judge a stream, window by window, against a reference",
    "demo": "release and verify a simulated table",
}
# What a shell reports for SIGINT and SIGPIPE.
_INTERRUPTED, _PIPE_CLOSED = 130, 141


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see `{self.prog} --help`).")


class _Progress(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Note: " if record.levelno >= logging.WARNING else ""
        print(printable(prefix + record.getMessage()), file=sys.stderr, flush=True)


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    # Results hold ε and ≤, which a locale's own encoding may lack.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    log, progress = logging.getLogger("synthgate"), _Progress()
    log.setLevel(logging.INFO)
    log.addHandler(progress)
    try:
        status = _run(words)
        sys.stdout.flush()
    except InputError as error:
        return _stop(str(error), Exit.BAD_INPUT)
    except BudgetExceededError as error:
        return _stop(str(error), Exit.FAIL)
    except BrokenPipeError:
        # The interpreter flushes standard output at exit, which would raise a second time.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        # A reader may stop taking rows whenever it likes, but an unread verdict is not a pass.
        return Exit.PASS if words[0] == "sample" else _PIPE_CLOSED
    except KeyboardInterrupt:
        return _stop("interrupted.", _INTERRUPTED)
    except BaseException as error:  # Polars reports its panics outside Exception.
        if isinstance(error, SystemExit) or os.environ.get("SYNTHGATE_DEBUG"):
            raise
        return _stop(
            f"a fault in synthgate, not in your input ({type(error).__name__}: {error}). "
            "Set SYNTHGATE_DEBUG=1 to see where.",
            Exit.OUR_FAULT,
        )
    finally:
        log.removeHandler(progress)
    return status


def _run(words: list[str]) -> int:
    parser = _Parser(
        prog="synthgate",
        description="Synthetic data with error bars that hold, privacy accounting and signed "
        "releases.",
        epilog="Exit status: 0 pass, 1 fail, 2 bad input, 3 inconclusive, 70 a fault of ours.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"synthgate {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if words[:1] == [name]:
            module = import_module(f"synthgate.cli.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    arguments = parser.parse_args(words)
    return int(arguments.run(arguments))


def _stop(message: str, status: int) -> int:
    print(printable(f"synthgate: {message}"), file=sys.stderr)
    return status
