"""`synthgate fit`."""

from argparse import Namespace

from synthgate.cli import options
from synthgate.cli.budget import charge_of, print_charge
from synthgate.cli.output import Exit, print_json, print_text
from synthgate.workflow.fit import fit_on_record


def run(arguments: Namespace) -> int:
    model, receipt = fit_on_record(
        arguments.real, arguments.output, force=arguments.force, **options.run_settings(arguments)
    )
    paid = model.provenance
    if arguments.json:
        print_json(
            {
                "model": arguments.output,
                "generator": model.generator.name,
                "theta_ref": model.theta_ref,
                "seed": model.seed,
                "dataset": paid.dataset,
                "epsilon": paid.epsilon,
                "delta": paid.delta,
                "unit": paid.unit,
                "not_modelled": dict(model.not_modelled),
                "pooled": dict(model.pooled),
                "hidden": dict(model.generator.hidden),
                "ledger": charge_of(receipt),
            }
        )
        return Exit.PASS
    if arguments.no_dp:
        privacy = "without differential privacy: keep it as confidential as the real rows"
    else:
        privacy = f"at ε = {paid.epsilon:g}, δ = {paid.delta:g} for each {paid.unit}"
    print_text(f"Saved the {model.generator.name} model to {arguments.output}, {privacy}.")
    for name, share in model.pooled.items():
        print_text(f"  {name}: {share:.1%} of rows are pooled; declaring its levels keeps them.")
    print_charge(receipt)
    return Exit.PASS
