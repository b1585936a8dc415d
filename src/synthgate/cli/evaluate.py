"""`synthgate evaluate`."""

from argparse import ArgumentParser, Namespace

from synthgate.cli import options
from synthgate.cli.output import print_json, print_table, print_text


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("real", metavar="REAL", help="a table, .npy or .npz, or a folder of images")
    parser.add_argument("syn", metavar="SYN", help="the synthetic counterpart")
    parser.add_argument(
        "--holdout",
        metavar="FILE",
        help="real rows that the generator never saw; adds disclosure tests",
    )
    parser.add_argument(
        "--metrics",
        type=options.names,
        metavar="a,b",
        help="of w1, tv, js, kl, mmd2, fid, kid, covg, detection and utility_gap",
    )
    parser.add_argument("--target", metavar="COLUMN", help="the column that utility_gap predicts")
    parser.add_argument("--backbone", metavar="MODEL", help="Hugging Face model that embeds images")
    parser.add_argument("--html", metavar="FILE", help="also write a confidential report")
    options.add_force(parser)
    options.add_spec(parser)
    options.add_drop(parser)
    options.add_seed(parser)
    options.add_scheduler(parser)
    options.add_json(parser)


def run(arguments: Namespace) -> int:
    from synthgate.artifacts.report.wording import number
    from synthgate.cli.summary import EXITS, print_verdict, span
    from synthgate.workflow.evaluate import evaluate

    passed_on = ("holdout", "metrics", "drop", "seed", "html", "force", "scheduler", "backbone")
    found = evaluate(
        arguments.real,
        arguments.syn,
        spec=options.spec_of(arguments).overridden("evaluation", target=arguments.target),
        **{name: getattr(arguments, name) for name in passed_on},
    ).assessment
    if arguments.json:
        print_json(found)
        return EXITS[found.verdict.result]
    print_verdict(found)
    rows = [
        [name, "–", number(each.raw), each.problem]
        if each.problem
        else [name, span(each.interval), number(each.raw), each.worst or ""]
        for name, each in found.metrics.items()
    ]
    print_table(["metric", "95% interval", "raw", "worst in"], rows)
    print_text()
    for name, reason in found.left_out.items():
        print_text(f"Left out {name}: {reason}.")
    print_text("These figures are exact and confidential.")
    if arguments.html:
        print_text(f"Report: {arguments.html}")
    return EXITS[found.verdict.result]
