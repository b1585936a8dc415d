"""Telling people's names from other words, by Faker's lists for some eighty locales."""

import pkgutil
from dataclasses import dataclass
from functools import cache
from importlib import import_module

import polars as pl

_WORD = r"\p{L}[\p{L}\p{M}'’.-]*"
_WORDS = rf"^{_WORD}(?:(?:, ?| ){_WORD}){{1,5}}$"
_UNSPACED = r"^(?:\p{Han}{2,4}|\p{Hangul}{2,4})$"
_LISTS = (list, tuple, dict)
_TITLES = "mr mrs ms miss dr prof herr frau mme mlle sra srta dott"
# Places and firms are often named after people, with one of these beside the name.
_OF_A_PLACE = """
    san santa santo sao saint sainte st los las new north south east west fort port mount lake
    city county park hills heights valley beach island islands bay river falls springs street road
    square district state university college school hospital center centre airport station
    inc ltd llc co corp group company
"""


def is_worded(cells: pl.Series) -> pl.Series:
    """Two to six words of letters: what a full name looks like, and much else."""
    return cells.str.contains(_WORDS)


def is_word(cells: pl.Series) -> pl.Series:
    return cells.str.contains(f"^{_WORD}$")


def is_known_name(cells: pl.Series) -> pl.Series:
    """Whether each cell is one given name or one surname."""
    lists = _lists()
    return _fold_case_and_accents(cells).is_in(pl.concat([lists.given, lists.surnames]).implode())


def is_full_name(cells: pl.Series) -> pl.Series:
    """Each cell is judged on its own. The lists are loaded only if one has the shape of a name."""
    found = pl.repeat(False, len(cells), eager=True)
    for shape, test in ((_WORDS, _is_spaced_name), (_UNSPACED, _is_unspaced_name)):
        places = cells.str.contains(shape).arg_true()
        if len(places):
            found.scatter(places, test(cells.gather(places)))
    return found


def mentions_name(cells: pl.Series) -> pl.Series:
    """Whether a given name stands before a surname anywhere in a cell, as in `ask ann.lee`."""
    without_domain = _fold_case_and_accents(cells).str.replace(r"^\w+\\", "")
    words = without_domain.str.extract_all(r"\p{L}{2,}")
    if not (words.list.len() > 1).any():
        return pl.repeat(False, len(cells), eager=True)
    word, given, surnames = pl.element(), _lists().given, _lists().rare_surnames
    is_pair = word.is_in(given.implode()) & word.shift(-1).is_in(surnames.implode())
    is_place = word.is_in(_OF_A_PLACE.split())
    return words.list.eval(is_pair).list.any() & ~words.list.eval(is_place).list.any()


def _is_spaced_name(cells: pl.Series) -> pl.Series:
    lists = _lists()
    words, text = pl.col("words"), pl.col("text")

    def among(names: pl.Series | str) -> pl.Expr:
        names = pl.Series(names.split()) if isinstance(names, str) else names
        return words.list.eval(pl.element().is_in(names.implode()))

    given, surname = among(lists.given), among(lists.surnames)
    is_inverted = text.str.contains(",", literal=True)
    is_capitalised = text.str.contains(r"^\P{Ll}.*[ ,]\P{Ll}[^ ]*$")
    has_initial = text.str.contains(r"^\p{Lu}\. |, ?\p{Lu}\.?$| \p{Lu}\.$")
    has_both = (given.list.first() & surname.list.slice(1).list.any()) | (
        surname.list.first() & given.list.slice(1).list.any()
    )
    later = given.list.slice(1).list.any()
    has_given = pl.when(is_inverted).then(later).otherwise(given.list.first())
    is_name = has_both | (is_capitalised & has_given) | (has_initial & surname.list.any())
    is_titled = among(_TITLES).list.head(words.list.len() - 1).list.any()
    frame = pl.DataFrame(
        {"text": cells, "words": _fold_case_and_accents(cells).str.extract_all(r"[^ ,.]+")}
    )
    return frame.select(is_titled | (is_name & ~among(_OF_A_PLACE).list.any())).to_series()


def _is_unspaced_name(cells: pl.Series) -> pl.Series:
    """Chinese, Japanese and Korean names begin with a surname of one or two characters."""
    surnames = _lists().surnames.implode()
    one, two = (_fold_case_and_accents(cells.str.head(size)).is_in(surnames) for size in (1, 2))
    length = cells.str.len_chars()
    return (one & (length <= 3)) | (two & (length >= 3))


@dataclass(frozen=True)
class _Lists:
    given: pl.Series
    surnames: pl.Series
    rare_surnames: pl.Series
    """Those that are not common English words too."""


@cache
def _lists() -> _Lists:
    from faker.providers import person
    from faker.providers.lorem.en_US import Provider as English

    providers = [
        import_module(f"{person.__name__}.{locale.name}").Provider
        for locale in pkgutil.iter_modules(person.__path__)
    ]

    def names(part: str) -> pl.Series:
        found = {
            name
            for provider in providers
            for attribute in dir(provider)
            if part in attribute and isinstance(listed := getattr(provider, attribute), _LISTS)
            for name in listed
            if isinstance(name, str)
        }
        return _fold_case_and_accents(pl.Series(list(found))).unique()

    common = pl.Series(English.word_list).str.to_lowercase().implode()

    def rare(words: pl.Series) -> pl.Series:
        return words.filter(~words.is_in(common) & (words.str.len_bytes() > 2))

    surnames = names("last_")
    return _Lists(rare(names("first_")), surnames, rare(surnames))


def _fold_case_and_accents(words: pl.Series) -> pl.Series:
    return words.str.to_lowercase().str.normalize("NFD").str.replace_all(r"[\u0300-\u036f]", "")
