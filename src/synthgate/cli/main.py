"""Running a command, and turning every error into one sentence and an exit status."""

import atexit
import gc
import logging
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from synthgate.cli import commands
from synthgate.cli.options import parse
from synthgate.cli.output import (
    Exit,
    flush_or_discard,
    prepare_streams,
    print_message,
    writing_results,
)
from synthgate.errors import InputError, SynthgateError, without_passwords

_OBJECTS_PER_COLLECTION = 50_000


class _ProgressHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Note: " if record.levelno >= logging.WARNING else ""
        print_message(prefix + record.getMessage())


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:
        # Loading the libraries makes half a million objects, and no garbage to look for among them.
        gc.set_threshold(_OBJECTS_PER_COLLECTION)
        atexit.register(gc.freeze)
    words = list(sys.argv[1:] if argv is None else argv)
    log, progress = logging.getLogger("synthgate"), _ProgressHandler()
    log.setLevel(logging.INFO)
    log.addHandler(progress)
    try:
        prepare_streams()
        arguments = parse(words)
        run = getattr(commands, f"run_{arguments.command}", None)
        status = int((run or import_module(f"synthgate.cli.{arguments.command}").run)(arguments))
        with writing_results():
            sys.stdout.flush()
    except BrokenPipeError:
        # A reader may stop taking rows whenever it likes, but an unread verdict is not a pass.
        return Exit.PASS if words[0] == "sample" else Exit.PIPE_CLOSED
    except BaseException as error:  # Polars reports its panics outside Exception.
        message, status = _describe_failure(error)
        print_message(f"synthgate: {without_passwords(message)}")
    finally:
        log.removeHandler(progress)
        flush_or_discard(sys.stdout)
        flush_or_discard(sys.stderr)
    return status


def _describe_failure(error: BaseException) -> tuple[str, Exit]:
    """What the system refuses is for the user to put right. Anything else is ours."""
    if isinstance(error, SynthgateError):
        return str(error), Exit.BAD_INPUT if isinstance(error, InputError) else Exit.FAIL
    if isinstance(error, KeyboardInterrupt):
        return "interrupted.", Exit.INTERRUPTED
    if isinstance(error, SystemExit) or os.environ.get("SYNTHGATE_DEBUG"):
        raise error
    if isinstance(error, OSError) and error.strerror:
        subject = f"Cannot use {error.filename}: " if error.filename else ""
        return f"{subject}{error.strerror}.", Exit.BAD_INPUT
    if isinstance(error, MemoryError):
        return "There is not enough memory; use fewer rows or columns.", Exit.BAD_INPUT
    fault = f"a fault in synthgate, not in your input ({type(error).__name__}: {error})"
    return f"{fault}. Set SYNTHGATE_DEBUG=1 to see where.", Exit.OUR_FAULT
