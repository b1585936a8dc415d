"""What is wrong with a table, in plain words, from a target's columns and view alone."""

from synthgate.data.target import Target, ViewKind
from synthgate.expressions.syntax import name_text
from synthgate.uncertainty.estimate import Estimate

_HAVE = "About {size:.0%} of synthetic rows have "
_BREAK = "About {size:.0%} of synthetic rows break {rule}, which real rows hardly do."
_WORDS: dict[ViewKind, str] = {
    "value": _HAVE + "a value of {0} that real rows hardly have.",
    "lost": "About {size:.0%} of real rows have a value of {0} that synthetic rows hardly have.",
    "decimals": _HAVE + "decimals in {0} that real rows hardly have.",
    "digits": _HAVE + "last digits in {0} that real rows hardly have.",
    "grid": _HAVE + "a value of {0} that is not as round as the real ones.",
    "calendar": _HAVE + "{0} at a value that real rows hardly have.",
    "before": _HAVE + "{0} before {1}, which real rows hardly do.",
    "below": _HAVE + "{0} below {1}, which real rows hardly do.",
    "gap": _HAVE + "a gap between {0} and {1} that real rows hardly have.",
    "sum": _BREAK,
    "product": _BREAK,
    "lookup": _HAVE + "the wrong {1} for their {0}, which real rows hardly do.",
    "pair": _HAVE + "a combination of {0} and {1} that real rows hardly have.",
    "nulls": _HAVE + "a pattern of nulls that real rows hardly have.",
    "tie": "The tie between {0} and {1} is not what it is in the real rows.",
    "tie gone": "The tie between {0} and {1}, about {size:.2f} or more in the real rows, is gone.",
}


def broken_rule(target: Target) -> str | None:
    """The order or formula that the synthetic rows break, in the language of rules."""
    kind, names = target.view and target.view.kind, list(map(name_text, target.columns))
    if kind in ("before", "below"):
        return " >= ".join(names)
    if kind in ("sum", "product"):
        return f"{names[0]} = {(' + ' if kind == 'sum' else ' * ').join(names[1:])}"
    return None


def fault_in_words(estimate: Estimate) -> str | None:
    if not (target := estimate.target) or not (view := target.view):
        return None
    names = [
        f"the {part} of {name}" if part else name
        for name, part in zip(target.columns, view.parts or [""] * len(target.columns), strict=True)
    ]
    size = min(max(estimate.raw / view.weight, 0.0), 1.0)
    words = _WORDS[view.kind].format(*names, size=size, rule=broken_rule(target))
    return words if view.weight == 1 else f"{words} That counts {round(view.weight, 2):.3g} times."
