"""`synthgate release`."""

from argparse import Namespace

from synthgate.artifacts.report.wording import RESULTS, not_kept, number, promise
from synthgate.cli import options
from synthgate.cli.budget import charge_of, print_charge
from synthgate.cli.output import Exit, print_json, print_table, print_text
from synthgate.cli.summary import interval_text, print_verdict
from synthgate.storage.home import REPORT_FILE
from synthgate.workflow.dry_run import Forecast
from synthgate.workflow.release import Release, release


def run(arguments: Namespace) -> int:
    own = ("rows", "model", "synthetic", "holdout", "dry_run")
    settings = options.run_settings(arguments) | options.keywords(arguments, *own)
    result = release(arguments.real, arguments.output, **settings)
    charge = {"ledger": charge_of(result.standing)}
    if arguments.dry_run:
        if arguments.json:
            fields = {name: value for name, value in vars(result).items() if name != "standing"}
            print_json(fields | {"recommended_spec": result.recommended_spec} | charge)
        else:
            _print_forecast(result)
        return Exit.PASS if result.affordable else Exit.FAIL
    if arguments.json:
        paths = {"folder": result.folder, "model": result.model_path, "last_pass": result.last_pass}
        print_json(paths | charge | result.manifest.model_dump())
    else:
        print_release(result)
    return Exit.of(result.result)


def print_release(release: Release) -> None:
    manifest = release.manifest
    print_verdict(manifest)
    print_text(f"Privacy   {promise(manifest)}")
    print_charge(release.standing)
    if manifest.engine.generator is not None:
        print_text("Not kept  " + "\n          ".join(not_kept(manifest)))
    print_text(f"Report    {release.folder / REPORT_FILE}")
    if release.verdict.passed:
        print_text(f"Release   {release.folder} ({manifest.dataset.rows:,} rows, signed)")
        return
    if release.model_path is not None:
        print_text(f"Model     {release.model_path} (kept: sampling it costs nothing more)")
    if release.last_pass is not None:
        print_text(f"Fall back {release.last_pass} (the last release that passed)")


def _print_forecast(forecast: Forecast) -> None:
    print_text("DRY RUN. Nothing was spent. This is exact and confidential: do not publish it.\n")
    print_text(
        f"It would spend ε = {number(forecast.epsilon)}, δ = {forecast.delta:g}; "
        f"{forecast.dataset} has ε = {forecast.eps_left:g}, δ = {forecast.delta_left:g} left."
        + ("" if forecast.affordable else f" The ledger would refuse it. {forecast.refusal}")
    )
    print_charge(forecast.standing)
    print_text(f"Of {forecast.rows:,} rows, it would judge on about {forecast.held_out_rows:,}.")
    if forecast.shortfall:
        print_text(forecast.shortfall)
    for name, reason in forecast.not_modelled.items():
        print_text(f"{name} would not be modelled: {reason}.")
    for name, share in forecast.pooled.items():
        print_text(
            f"{name}: {share:.1%} of rows have a level under the {forecast.rows_per_level:,} "
            "training rows that it takes to be learnt. Declaring its levels would keep them."
        )
    print_text("\nA generator as good as the real rows themselves would score:")
    rows = [
        [each.name, interval_text(each.interval), number(each.tolerance), RESULTS[each.result]]
        for each in forecast.expected
    ]
    print_table(["contract", "95% interval", "limit", "result"], rows)
    print_text(f"\nTolerances that it would meet with a margin:\n\n{forecast.recommended_spec}")
