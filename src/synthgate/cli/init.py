"""`synthgate init`."""

from argparse import Namespace

from synthgate.cli import options
from synthgate.cli.output import Exit, print_text, print_verbatim
from synthgate.storage import atomic_file, check_output
from synthgate.workflow.starter_spec import starter_spec


def run(arguments: Namespace) -> int:
    spec, output = options.spec_of(arguments), arguments.output
    if output in (None, "-"):
        print_verbatim(starter_spec(arguments.real, spec))
        return Exit.PASS
    check_output(output, force=arguments.force, inputs=[arguments.real, *spec.files])
    text = starter_spec(arguments.real, spec)
    with atomic_file(output, force=arguments.force) as draft:
        draft.write_text(text, encoding="utf-8")
    print_text(f"Wrote {output}. Edit it, then pass it with --spec.")
    return Exit.PASS
