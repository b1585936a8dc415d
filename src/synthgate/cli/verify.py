"""`synthgate verify`."""

from argparse import Namespace

from synthgate.artifacts.verification import verify
from synthgate.cli.output import Exit, print_json, print_text

_PRIVACY_WAIVED = (
    "PRIVACY WAS WAIVED: its policy set privacy contracts aside, which synthgate now refuses. "
    "Unless each was met, it may hold real rows."
)


def run(arguments: Namespace) -> int:
    result = verify(arguments.folder, arguments.key)
    if arguments.json:
        print_json(result)
    elif result.privacy is not None:
        epsilon, delta = float(result.privacy["epsilon"]), result.privacy["delta"]
        print_text(f"VERIFIED: {arguments.folder} is a passing release, unchanged since signing.")
        if result.privacy_waived:
            print_text(f"  {_PRIVACY_WAIVED}")
        print_text(f"  Files    {', '.join(result.files)}")
        print_text(f"  Key      {result.key_id}")
        print_text(f"  Privacy  ε = {epsilon:g}, δ = {delta}, per {result.privacy['unit']}")
        print_text("  Waivers  " + ("\n           ".join(map(str, result.waivers)) or "none"))
    else:
        print_text("\n  ".join([f"NOT VERIFIED: {arguments.folder}", *result.problems]))
    return Exit.PASS if result.ok else Exit.FAIL
