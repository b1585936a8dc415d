"""What a cell of text looks like. Each is judged on its own, so a private run may count them."""

import polars as pl

from synthgate.data.text.person_names import is_full_name, mentions_name

_OCTET = r"(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_STREETS = """
    street st avenue ave av road rd lane ln drive dr boulevard blvd way court ct place pl terrace
    close circle highway hwy apt suite rue chemin allée impasse calle avenida paseo rua via viale
    piazza ul ulica rodovia travessa praça largo estrada alameda улица ул пер пр наб бул алл ш
"""
_STREET = f"(?:{'|'.join(_STREETS.split())})"
_STREET_ENDING = "(?:stra(?:ß|ss)e|str\\.|weg|gasse|platz|allee|straat|laan|gatan|vägen|vej|katu)"
_POSTCODE = r"(?:\b\d{5}(?:-\d{4})?$|\b\d{4,5} \p{L}+$|\b[a-z]{1,2}\d[a-z\d]? ?\d[a-z]{2}$)"
_HEX = "[0-9a-fA-F]"
# The first pattern that matches decides.
_PATTERNS = {
    "email": r"[\w.+'-]+@[\w-]+(?:\.[\w-]+)*\.\p{L}{2,}",
    "url": r"^(?i:https?://|www\.)\S+$",
    "ip_address": rf"^\d{{2,3}}(?:\.{_OCTET}){{3}}(?::\d+)?$"
    rf"|^(?:{_HEX}{{1,4}}:){{7}}{_HEX}{{1,4}}$|^{_HEX}{{4}}(?::{_HEX}{{1,4}})*::[0-9a-fA-F:]*$",
    # Social security, bank card and IBAN numbers.
    "account": r"^\d{3}-\d\d-\d{4}$|^\d{4}(?:[ -]\d{4}){3}$"
    r"|^[A-Z]{2}\d\d ?[A-Z0-9]{4}(?: ?[A-Z0-9]){0,6}(?: ?\d){7,20}[A-Z0-9 ]{0,8}$",
    "phone": r"^(?:\+ ?\(?[1-9](?:[ ./()-]{0,2}\d){7,14}"
    r"|(?:0?0?1[ .-]?)?(?:\(\d{3}\) ?|\d{3}[ .-])\d{3}[ .-]\d{4}"
    r"|\(?0\d{1,4}\)?[ /-]?\d{3,4}[ -]\d{3,4}|\(?0\d{1,4}(?:\) ?|[ /])\d{5,8}|0\d(?:[ .]\d\d){4}"
    r"|\d\d(?: \d\d){3}|[2-9]\d{3} \d{4})"
    r"(?: ?(?:x|ext\.? ?)\d{1,6})?$",
    "address": rf"(?i)^\d{{2,6}}[a-z]?,? (?:\S+ ){{1,4}}{_STREET}\b"
    rf"|^\d{{1,4}},? {_STREET}\.? \p{{L}}"
    rf"|(?:^|, ){_STREET}\.? (?:\p{{L}}\S* ){{1,5}}\d{{1,4}}[a-z]?\b"
    rf"|\p{{L}}{_STREET_ENDING} \d{{1,4}}|(?s)^.{{0,60}}\d.{{0,60}}[,\n].{{0,40}}{_POSTCODE}",
    "moment": r"^\d{4}-(?:\d\d-\d\d(?:$|[T ])|[WQ]\d\d?$)|^\d+:[0-5]\d:[0-5]\d$",
    "code": r"^[\w:/#+=-]*\d[\w:/#+=-]*$|^[A-Z]{5,}$|^[A-Za-z]+[a-z][A-Z][A-Za-z]{4,}$",
    "text": r"^(?:\S+\s+){4}\S|[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]{8}",
}
# Within a longer cell: a telephone number, a network card's address, a personal page.
_MENTIONED = (
    r"\+\d(?:[ ./()-]{0,2}\d){8}|\b(?:\(\d{3}\) ?|\d{3}[ .-])\d{3}[ .-]\d{4}\b"
    r"|\b0\d{2,4} \d{3,4} ?\d{3,4}\b|\b\d{3}-\d\d-\d{4}\b"
    rf"|\b(?:{_HEX}{{2}}[:-]){{5}}{_HEX}{{2}}\b|\.\w+/(?:(?:in|u|users?|people|profile)/|[@~])\w"
)

PERSONAL = ("email", "phone", "ip_address", "address", "account", "name")
"""The forms that point to a person, however many rows share the value."""
FORMS = ("name", *_PATTERNS, "other")


def forms_of(cells: pl.Series) -> pl.Series:
    """One of FORMS for each cell. None may be null."""
    cells = cells.alias("cell").cast(pl.String).str.strip_chars()
    tests = {form: pl.col("cell").str.contains(pattern) for form, pattern in _PATTERNS.items()}
    tests = {"name": pl.lit(is_full_name(cells))} | tests
    chosen = (pl.when(test).then(pl.lit(form)) for form, test in tests.items())
    return cells.to_frame().with_columns(form=pl.coalesce(*chosen, pl.lit("other")))["form"]


def holds_contact(cells: pl.Series) -> pl.Series:
    """Whether each cell is, or has within it, something that reaches or numbers one person."""
    patterns = (_PATTERNS[form] for form in ("email", "phone", "ip_address", "account"))
    return cells.str.strip_chars().str.contains("|".join([*patterns, _MENTIONED]))


def points_to_a_person(cells: pl.Series) -> pl.Series:
    """The widest test, for values that can be withheld at little cost."""
    return forms_of(cells).is_in(PERSONAL) | holds_contact(cells) | mentions_name(cells)
