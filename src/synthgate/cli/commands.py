"""The commands, but for `budget` and `sample`, which have a module each.

Each imports what it needs itself, so that none waits for another's libraries.
"""

import logging
from argparse import Namespace
from typing import TYPE_CHECKING, Any

from synthgate.cli.output import Exit, print_json, print_message, print_text, print_verbatim

if TYPE_CHECKING:
    from synthgate.artifacts.verification import Verification
    from synthgate.spec import Spec
    from synthgate.workflow.release import Release

log = logging.getLogger(__name__)

_WINDOW_OPTIONS = ("rows", "span", "step", "lateness", "alpha", "tolerance")
_PRIVACY_WAIVED = (
    "PRIVACY WAS WAIVED: its policy set privacy contracts aside, which synthgate now refuses. "
    "Unless each was met, it may hold real rows."
)


def run_release(arguments: Namespace) -> int:
    from synthgate.cli import budget, summary
    from synthgate.workflow.release import release

    own = ("rows", "model", "synthetic", "holdout", "dry_run")
    settings = _run_settings(arguments) | attributes(arguments, *own)
    result = release(arguments.real, arguments.output, **settings)
    if arguments.dry_run:
        charge = {"ledger": budget.charge_of(result.standing)}
        if arguments.json:
            fields = {name: value for name, value in vars(result).items() if name != "standing"}
            print_json(fields | {"recommended_spec": result.recommended_spec} | charge)
        else:
            summary.print_forecast(result)
        return Exit.PASS if result.affordable else Exit.FAIL
    return _print_release(result, arguments)


def run_rejudge(arguments: Namespace) -> int:
    from synthgate.workflow.rejudge import rejudge

    return _print_release(
        rejudge(arguments.folder, arguments.output, spec=arguments.spec), arguments
    )


def _print_release(result: "Release", arguments: Namespace) -> int:
    from synthgate.cli import budget, summary

    if arguments.json:
        charge = {"ledger": budget.charge_of(result.standing)}
        paths = {"folder": result.folder, "model": result.model_path, "last_pass": result.last_pass}
        print_json(paths | charge | {"advice": result.advice} | result.manifest.model_dump())
    else:
        summary.print_release(result)
    return Exit.of(result.result)


def run_verify(arguments: Namespace) -> int:
    from synthgate.artifacts.verification import verify

    result = verify(arguments.folder, arguments.key)
    if arguments.json:
        print_json(result)
    else:
        _print_verification(result, arguments)
    return Exit.PASS if result.ok else Exit.FAIL


def run_load(arguments: Namespace) -> int:
    from synthgate.artifacts.verification import verify
    from synthgate.io.databases.connecting import shown
    from synthgate.workflow.load import load_verified

    result = verify(arguments.folder, arguments.key)
    rows = load_verified(arguments.folder, result, arguments.database, arguments.table)
    if arguments.json:
        print_json({"database": shown(arguments.database), "rows": rows, "verification": result})
    else:
        _print_verification(result, arguments)
        print_text(f"LOADED into {shown(arguments.database)}")
        for name, count in rows.items():
            print_text(f"  {name}: {count:,} rows")
    return Exit.PASS


def _print_verification(result: "Verification", arguments: Namespace) -> None:
    from synthgate.artifacts.unchecked import unchecked_lines

    if result.privacy is not None:
        epsilon, delta = float(result.privacy["epsilon"]), result.privacy["delta"]
        print_text(f"VERIFIED: {arguments.folder} is a passing release, unchanged since signing.")
        if result.privacy_waived:
            print_text(f"  {_PRIVACY_WAIVED}")
        if result.rejudged:
            print_text(f"  REJUDGED: {result.rejudged}")
        for line in unchecked_lines(result.unchecked):
            print_text(f"  NOT CHECKED: {line}")
        print_text(f"  Files    {', '.join(result.files)}")
        print_text(f"  Key      {result.key_id}")
        print_text(f"  Privacy  ε = {epsilon:g}, δ = {delta}, per {result.privacy['unit']}")
        print_text("  Waivers  " + ("\n           ".join(map(str, result.waivers)) or "none"))
    else:
        print_text("\n  ".join([f"NOT VERIFIED: {arguments.folder}", *result.problems]))


def run_evaluate(arguments: Namespace) -> int:
    from synthgate.cli.summary import print_evaluation
    from synthgate.workflow.evaluate import evaluate

    passed_on = ("holdout", "metrics", "drop", "seed", "html", "force", "scheduler", "backbone")
    spec = spec_of(arguments).overridden("evaluation", target=arguments.target)
    settings = attributes(arguments, "unit", "order", "table", "public", *passed_on)
    found = evaluate(arguments.real, arguments.syn, spec=spec, **settings).assessment
    if arguments.json:
        print_json(found)
    else:
        print_evaluation(found)
        if arguments.html:
            print_text(f"Report: {arguments.html}")
    return Exit.of(found.verdict.result)


def run_fit(arguments: Namespace) -> int:
    from synthgate.cli import budget
    from synthgate.cli.summary import print_structure
    from synthgate.workflow.fit import fit_on_record

    settings = _run_settings(arguments) | {"force": arguments.force}
    model, receipt = fit_on_record(arguments.real, arguments.output, **settings)
    paid = model.provenance
    if arguments.json:
        facts = {
            "model": arguments.output,
            "generator": model.generator.method,
            **attributes(model, "theta_ref", "seed"),
            **attributes(paid, "dataset", "epsilon", "delta", "unit"),
            "not_modelled": model.made_up,
            "pooled": dict(model.pooled),
            "hidden": dict(model.hidden),
            "structure": model.findings,
            "ledger": budget.charge_of(receipt),
        }
        print_json(facts)
        return Exit.PASS
    if arguments.no_dp:
        privacy = "without differential privacy: keep it as confidential as the real rows"
    else:
        privacy = f"at ε = {paid.epsilon:g}, δ = {paid.delta:g} for each {paid.unit}"
    print_text(f"Saved the {model.generator.method} model to {arguments.output}, {privacy}.")
    for name, share in model.pooled.items():
        print_text(f"  {name}: {share:.1%} of rows are pooled; declaring its levels keeps them.")
    print_structure(model.findings, "--json lists them all.")
    budget.print_charge(receipt)
    return Exit.PASS


def run_init(arguments: Namespace) -> int:
    from synthgate.artifacts.report.wording import offer_text
    from synthgate.storage import atomic_file, check_output
    from synthgate.workflow.exact_structure import findings_in_file
    from synthgate.workflow.starter_spec import starter_spec

    spec, output = spec_of(arguments), arguments.output
    picked = attributes(arguments, "table", "public")
    if output in (None, "-"):
        print_verbatim(starter_spec(arguments.real, spec, **picked))
    else:
        check_output(output, force=arguments.force, inputs=[arguments.real, *spec.files])
        text = starter_spec(arguments.real, spec, **picked)
        with atomic_file(output, force=arguments.force) as draft:
            draft.write_text(text, encoding="utf-8")
        print_text(f"Wrote {output}. Edit it, then pass it with --spec.")
    # On standard error, since a spec is public and may be what standard output is saved as.
    if len(arguments.table or ()) == 1 and not arguments.public:
        spec = spec.overridden("input", table=arguments.table[0])
    if findings := findings_in_file(arguments.real, spec):
        print_message(f"\nExact and confidential, and so not in the spec. {offer_text(findings)}")
    return Exit.PASS


def run_key(arguments: Namespace) -> int:
    from synthgate.artifacts.signing import key_id, public_pem, signing_key

    key = signing_key().public_key()
    if arguments.json:
        print_json({"key_id": key_id(key), "pem": public_pem(key)})
    else:
        print_verbatim(public_pem(key))
    return Exit.PASS


def run_monitor(arguments: Namespace) -> int:
    from synthgate.monitor.watch import watch

    spec = spec_of(arguments)
    window = spec.time.window.model_dump(exclude_unset=True)
    if arguments.rows is not None:
        window.pop("span", None)
    given = attributes(arguments, *_WINDOW_OPTIONS)
    window |= {name: value for name, value in given.items() if value is not None}
    spec = spec.overridden("time", column=arguments.time, window=window)
    spec = spec.overridden("evaluation", weights=arguments.weights)
    output = None if arguments.output == "-" else arguments.output
    settings = attributes(arguments, "follow", "checkpoint", "force")
    spec = spec.dropping(arguments.drop)
    totals = watch(arguments.reference, arguments.stream, output, spec=spec, **settings)
    log.info(
        f"{totals.result.upper()}: {totals.alarms:,} alarms in {totals.windows:,} windows of "
        f"{totals.rows:,} rows; {totals.late:,} late rows and {totals.malformed:,} malformed lines."
    )
    return Exit.of(totals.result)


def run_demo(arguments: Namespace) -> int:
    from synthgate.cli.summary import print_release
    from synthgate.storage.home import REPORT_FILE
    from synthgate.workflow.demo import demo

    release, verification, key = demo(arguments.output, arguments.seed)
    if arguments.json:
        paths = {"folder": release.folder, "report": release.folder / REPORT_FILE, "key": key}
        print_json(paths | {"verdict": release.verdict, "verified": verification.ok})
    else:
        print_release(release)
        if verification.ok:
            print_text(f"Verified  synthgate verify {release.folder} --key {key}")
    return Exit.of(release.result) or (Exit.PASS if verification.ok else Exit.FAIL)


def spec_of(arguments: Namespace) -> "Spec":
    """The spec that `--spec` and `--encoding` give."""
    from synthgate.spec import load_spec

    return load_spec(arguments.spec).overridden("input", encoding=arguments.encoding)


def attributes(owner: object, *names: str) -> dict[str, Any]:
    return {name: getattr(owner, name) for name in names}


def _run_settings(arguments: Namespace) -> dict[str, Any]:
    """The options that `fit` and `release` have in common, as keyword arguments."""
    shared = ("epsilon", "delta", "no_dp", "unit", "order", "max_rows", "drop", "seed", "scheduler")
    return attributes(arguments, *shared, "table", "public") | {"spec": spec_of(arguments)}
