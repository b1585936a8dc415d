"""`synthgate demo`."""

from argparse import ArgumentParser, Namespace

from synthgate.cli import options
from synthgate.cli.output import Exit, print_json, print_text


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("-o", "--output", metavar="DIR", help="default: a new temporary folder")
    options.add_seed(parser)
    options.add_json(parser)


def run(arguments: Namespace) -> int:
    from synthgate.artifacts.folder import REPORT_FILE
    from synthgate.cli.release import print_release
    from synthgate.cli.summary import EXITS
    from synthgate.workflow.demo import demo

    release, verification, key = demo(arguments.output, arguments.seed)
    if arguments.json:
        paths = {"folder": release.folder, "report": release.folder / REPORT_FILE, "key": key}
        print_json(paths | {"verdict": release.verdict, "verified": verification.ok})
    else:
        print_release(release)
        if verification.ok:
            print_text(f"Verified  synthgate verify {release.folder} --key {key}")
    return EXITS[release.result] or (Exit.PASS if verification.ok else Exit.FAIL)
