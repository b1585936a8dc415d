"""`synthgate demo`."""

from argparse import Namespace

from synthgate.cli.output import Exit, print_json, print_text
from synthgate.cli.release import print_release
from synthgate.storage.home import REPORT_FILE
from synthgate.workflow.demo import demo


def run(arguments: Namespace) -> int:
    release, verification, key = demo(arguments.output, arguments.seed)
    if arguments.json:
        paths = {"folder": release.folder, "report": release.folder / REPORT_FILE, "key": key}
        print_json(paths | {"verdict": release.verdict, "verified": verification.ok})
    else:
        print_release(release)
        if verification.ok:
            print_text(f"Verified  synthgate verify {release.folder} --key {key}")
    return Exit.of(release.result) or (Exit.PASS if verification.ok else Exit.FAIL)
