"""`synthgate key`."""

from argparse import Namespace

from synthgate.artifacts.signing import key_id, public_pem, signing_key
from synthgate.cli.output import Exit, print_json, print_verbatim


def run(arguments: Namespace) -> int:
    key = signing_key().public_key()
    if arguments.json:
        print_json({"key_id": key_id(key), "pem": public_pem(key)})
    else:
        print_verbatim(public_pem(key))
    return Exit.PASS
