"""Formulas are read as R reads them."""

import pytest

import synthgate as sg
from synthgate.analyses.formula import parse_formula


def terms(text):
    return " + ".join(":".join(f.name for f in t) or "1" for t in parse_formula(text).terms)


# The right-hand sides are those of R's `terms`.
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("y ~ a*b + c", "1 + a + b + c + a:b"),
        ("y ~ (a + b + c)^2 - a:c", "1 + a + b + c + a:b + b:c"),
        ("y ~ (a + b)**2", "1 + a + b + a:b"),
        ("y ~ a/b", "1 + a + a:b"),
        ("y ~ (a + b)/c", "1 + a + b + a:b:c"),
        ("y ~ 0 + a:b + b:a + a", "a + a:b"),
        ("y ~ -1 + a", "a"),
        ("y~a-1+1", "1 + a"),
        ("y ~ I(a + b*(c - 1)) + np.log(a)", "1 + a + b*(c - 1) + log(a)"),
        ("y ~ `net ~ pay` + Q('a+b') + I(s = ')')", "1 + net ~ pay + a+b + s = ')'"),
        ("y ~ a + offset(log(n))", "1 + a"),
    ],
)
def test_terms_are_expanded_and_ordered(text, expected):
    assert terms(text) == expected


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("a + b", "one `~`"),
        ("~ a", "one `~`"),
        ("y ~", "expected a column"),
        ("y ~ a +", "expected a column"),
        ("y ~ a b", "an operator"),
        ("y ~ log(a", "never closed"),
        ("y ~ (a", "expected `\\)`"),
        ("y ~ a^2", r"I\(x\^2\)"),
        ("y ~ .", "name the columns"),
        ("y ~ 0", "no term"),
        ("y ~ poly(a, 2)", "write the powers"),
        ("y ~ a:offset(b)", "offset"),
        ("y ~ " + "(" * 60 + "a" + ")" * 60, "nests deeper"),
        ("y ~ " + "C(" * 2_000 + "a" + ")" * 2_000, "nests deeper"),
        ("y ~ " + "*".join(f"x{n}" for n in range(40)), "limit of 100"),
    ],
    ids=lambda each: each[:20],
)
def test_a_mistake_is_named(text, reason):
    with pytest.raises(sg.InputError, match=reason):
        parse_formula(text)
