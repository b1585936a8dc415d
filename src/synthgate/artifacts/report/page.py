"""Offline HTML pages: the report of a release or an evaluation, and the recipient's page."""

import html
import math
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

from synthgate.artifacts.dictionary import Dictionary, Excerpt
from synthgate.artifacts.findings import Findings
from synthgate.artifacts.manifest import Manifest
from synthgate.artifacts.report import plain, wording
from synthgate.artifacts.report.estimates import Drawn
from synthgate.artifacts.unchecked import unchecked_lines, unchecked_of
from synthgate.column_names import given_name
from synthgate.gate.digits import beside, in_full, number, span
from synthgate.gate.verdict import Contract

Part = str | list[list[str]]
"""A paragraph, or a table with its header first."""

_PANEL_METRICS = ("w1", "mmd", "fid", "kid", "kl", "js", "covg")


def render(
    findings: Findings, *, embedded: bool = False, examples: Sequence[Sequence[Excerpt]] = ()
) -> str:
    """The page, or with `embedded` a frame around it that keeps its styles out of a notebook's.

    `examples` are synthetic rows, which only a signed release may show.
    """
    page = _page(
        "page.html",
        findings,
        examples=examples,
        unmeasured=[name for name in _PANEL_METRICS if name not in findings.metrics],
    )
    if not embedded:
        return page
    style = "width:100%;height:640px;border:1px solid #ccc"
    return f'<iframe title="Report" sandbox style="{style}" srcdoc="{html.escape(page)}"></iframe>'


def render_summary(heading: str, parts: Iterable[Part]) -> str:
    """For a notebook, in its own styles."""
    parts = [part.strip() if isinstance(part, str) else part for part in parts]
    return given_name(
        _environment().get_template("notebook.html").render(heading=heading, parts=parts)
    )


def render_for_recipient(
    manifest: Manifest, dictionary: Dictionary, files: Sequence[str], *, has_model: bool
) -> str:
    """`files` start with the data's."""
    given = {"dictionary": dictionary, "files": files, "has_model": has_model}
    return _page("recipient.html", manifest, **given)


def _page(template: str, findings: Findings, **given: Any) -> str:
    manifest = findings if isinstance(findings, Manifest) else None
    page: str = (
        _environment()
        .get_template(template)
        .render(
            found=findings,
            manifest=manifest,
            is_private=manifest is not None and math.isfinite(manifest.privacy.epsilon),
            unchecked=unchecked_lines(unchecked_of(findings.analyses)),
            limits={contract.name: contract.tolerance for contract in findings.contracts},
            **given,
        )
    )
    return page


@cache
def _environment() -> Any:
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader("synthgate.artifacts.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        optimized=False,  # Each template is rendered once, and compiling it takes longer.
    )
    environment.filters |= {each.__name__: each for each in (number, beside, in_full, span)}
    environment.filters |= {"gauge": _gauge, "percent": _percent, "drawn": Drawn}
    environment.tests["gauged"] = lambda contract: "interval" in contract.evidence
    environment.globals |= {"wording": wording, "plain": plain}
    return environment


def _gauge(contract: Contract) -> dict[str, float]:
    """An interval and its tolerance, as percentages along an axis from `start` to `end`."""
    assert contract.tolerance is not None
    (low, high), tolerance = contract.evidence["interval"], contract.tolerance
    is_floor = contract.evidence["is_floor"]
    if is_floor:
        start, end = max(min(1 - 2 * (1 - tolerance), low - 0.01), 0.0), 1.0
    else:
        start, end = min(low, 0.0), max(2 * tolerance, 1.05 * high) or 1.0
    left, right, limit = (_percent(x - start, end - start) for x in (low, high, tolerance))
    axis = {"start": start, "end": end, "is_floor": is_floor}
    return axis | {"low": left, "width": right - left, "tolerance": limit}


def _percent(part: float | None, whole: float) -> float:
    return round(min(max(100 * part / whole, 0.0), 100.0), 1) if part and whole else 0.0
