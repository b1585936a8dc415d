"""`synthgate evaluate`."""

from argparse import Namespace

from synthgate.artifacts.report.wording import number
from synthgate.cli import options
from synthgate.cli.output import Exit, print_json, print_table, print_text
from synthgate.cli.summary import interval_text, print_verdict
from synthgate.workflow.evaluate import evaluate


def run(arguments: Namespace) -> int:
    passed_on = ("holdout", "metrics", "drop", "seed", "html", "force", "scheduler", "backbone")
    found = evaluate(
        arguments.real,
        arguments.syn,
        spec=options.spec_of(arguments).overridden("evaluation", target=arguments.target),
        **options.keywords(arguments, *passed_on),
    ).assessment
    if arguments.json:
        print_json(found)
        return Exit.of(found.verdict.result)
    print_verdict(found)
    rows = [
        [name, "–", number(each.raw), each.problem]
        if each.problem
        else [name, interval_text(each.interval), number(each.raw), each.worst or ""]
        for name, each in found.metrics.items()
    ]
    print_table(["metric", "95% interval", "raw", "worst in"], rows)
    print_text()
    for name, reason in found.left_out.items():
        print_text(f"Left out {name}: {reason}.")
    print_text("These figures are exact and confidential.")
    if arguments.html:
        print_text(f"Report: {arguments.html}")
    return Exit.of(found.verdict.result)
