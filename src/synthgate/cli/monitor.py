"""`synthgate monitor`: judge a stream, window by window, against a reference."""

import logging
from argparse import Namespace

from synthgate.cli.options import keywords, spec_of
from synthgate.cli.output import Exit
from synthgate.monitor.watch import watch

log = logging.getLogger(__name__)

_WINDOW_OPTIONS = ("rows", "span", "step", "lateness", "alpha", "tolerance")


def run(arguments: Namespace) -> int:
    spec = spec_of(arguments)
    window = spec.time.window.model_dump(exclude_unset=True)
    if arguments.rows is not None:
        window.pop("span", None)
    given = keywords(arguments, *_WINDOW_OPTIONS)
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
    return Exit.of(totals.result)
