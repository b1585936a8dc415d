"""Following links between names."""

from collections.abc import Iterable, Mapping


def reached(start: Iterable[str], links: Mapping[str, Iterable[str]]) -> set[str]:
    """The names to start from, and all that links lead to from them."""
    found = frontier = set(start)
    while frontier:
        frontier = {other for name in frontier for other in links.get(name, ())} - found
        found = found | frontier
    return found
