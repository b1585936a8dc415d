"""Telling which columns hold identifiers, names, contacts or free text."""

import re

import polars as pl

from synthgate.spec import Spec
from synthgate.spec.columns import ColumnSpec
from synthgate.tables.types import ColumnType


def _any_of(words: str) -> str:
    return f"(?:{'|'.join(words.split())})"


_PERSON = _any_of("""
    account acct applicant borrower buyer caller cardholder child citizen claimant client consumer
    cust customer donor driver emp employee family guest hh holder household individual insured
    learner member owner participant passenger pat patient payer person player policyholder pupil
    recipient resident respondent rider staff student subj subject subscriber taxpayer tenant user
    usr visitor volunteer voter worker beneficiary candidate
""")
_OTHER_PERSON = _any_of("""
    agent author contact doctor father guardian kin manager mother nurse parent partner physician
    sender spouse teacher
""")
_ID = _any_of("id ids uid uuid guid identifier")
_NUMBER = _any_of("no nr nbr num number")
_OFFICIAL = _any_of("""
    account acct card creditcard insurance licence license medicalrecord medicare national nhs
    nationalinsurance passport policy socialsecurity tax
""")
_RECORD = _any_of(
    "booking case claim invoice order receipt record reference serial ticket tracking"
)
_QUALIFIER = "(?:_(?:[0-9]+|hash|hashed))?"


def _ending(pattern: str) -> re.Pattern[str]:
    """Matches a name whose last words are `pattern`: the head of a compound comes last."""
    return re.compile(f"(?:^|_)(?:{pattern}){_QUALIFIER}$")


_EMAIL = _ending("e_?mail(?:_?addr(?:ess)?|_?id)?")
_PHONE = _ending(
    f"(?:tele|cell_?|mobile_?)?phone(?:_?{_NUMBER})?|(?:mobile|cell|tel|fax|contact)_?{_NUMBER}"
    "|^mobile|tel|fax|msisdn"
)
_UNIT = _ending(
    f"{_PERSON}_?(?:{_ID}|{_NUMBER}|key|ref|code|hash|token)|{_ID}_{_PERSON}"
    f"|(?:social_security|medical_record|national_insurance|{_OFFICIAL})_?(?:{_ID}|{_NUMBER})"
    "|ssn|mrn|iban|nino|usubjid|user_?name|screen_?name|^login|^passport|^pid"
    "|^(?:user|account|customer|patient|person|client|employee|participant|respondent)"
)
_RECORD_ID = _ending(f"{_ID}|{_RECORD}_?(?:{_ID}|{_NUMBER}|ref)|rowid|^id_.+")
_KINDS = {
    "email": _EMAIL,
    "phone": _PHONE,
    "ip_address": _ending("^ip|(?:client|remote|user|source|src|dst)_ip|ip_?addr(?:ess)?|ipv_[46]"),
    "first_name": _ending("(?:first|given|middle|fore|nick|f)_?name"),
    "last_name": _ending("(?:last|family|sur|maiden|l)_?name"),
    "name": _ending(f"^name|(?:full|legal|display|{_PERSON}|{_OTHER_PERSON})_?name"),
    "address": _ending("addr(?:ess)?(?:_?line)?|^street"),
    "url": _ending("url|website|homepage"),
    "text": _ending(
        "comments?|notes?|remarks?|description|narrative|feedback|message|free_?text|bio|^text"
    ),
}
_NUMERIC_KINDS = ("identifier", "phone")
# `has_phone` and `days_since_email` are facts about a contact, and not the contact.
_ABOUT = re.compile(
    "^(?:has|have|is|was|no|n|num|number_of|count|total|avg|mean|uses?|owns?|valid|verified|same)_"
    "|(?:^|_)(?:since|per|by|via|at|with|opt)_"
)

_MOST_CATEGORIES = 1_000
_ROWS_PER_CATEGORY = 20
_FEWEST_ROWS_TO_TELL = 20

_CONTACTS = ("email", "phone", "address", "ip_address", "url")
_DESCRIPTIONS = {
    "identifier": "an identifier",
    "text": "free text",
    **dict.fromkeys(("name", "first_name", "last_name"), "a person's name"),
    **dict.fromkeys(_CONTACTS, "a contact"),
}


def identifies_unit(name: str) -> bool:
    """Whether a column's name marks it as the identifier of a person or account."""
    words = _words(name)
    return not _ABOUT.search(words) and bool(_UNIT.search(words) or _EMAIL.search(words))


def placeholder_kind(
    name: str, column_type: ColumnType | None, column_spec: ColumnSpec
) -> str | None:
    """The kind of fresh value that a column's spec or name calls for. It reads no row."""
    if column_spec.placeholder is not None:
        return column_spec.placeholder or None
    if column_spec.levels or column_spec.prefix or column_spec.unit:
        return None
    kind = _kind_by_name(name)
    stored = column_type.kind if column_type else column_spec.type or "text"
    if column_type and stored == "float" and column_type.decimals != 0:
        return None  # a `mobile` of 0.37 is a measurement
    is_number = stored in ("integer", "float", "decimal")
    return kind if stored == "text" or (is_number and kind in _NUMERIC_KINDS) else None


def may_be_category(name: str, column_spec: ColumnSpec) -> bool:
    """Whether only its values can tell: `store_id` and `description` often have a few levels."""
    if column_spec.placeholder or identifies_unit(name):
        return False
    return _kind_by_name(name) in ("identifier", "text")


def may_be_no_contact(name: str, column_type: ColumnType, column_spec: ColumnSpec) -> bool:
    """Whether only its values can tell: `telephone` may hold "none", and `street` "paved"."""
    by_name = column_spec.placeholder is None and column_type.kind == "text"
    return by_name and _kind_by_name(name) in _CONTACTS


def contact_count(values: pl.Series) -> int:
    """The rows that could be a contact, which has a digit, an at sign or a dotted name."""
    return int(values.alias("").cast(pl.String).str.contains(r"[0-9@]|\w\.\w").sum())


def most_stray_contacts(rows: float) -> float:
    """The most such rows with which a column still counts as a category."""
    return rows / _ROWS_PER_CATEGORY


def most_categories(rows: float) -> int:
    """The most distinct values with which a doubtful column counts as a category."""
    return int(min(rows / _ROWS_PER_CATEGORY, _MOST_CATEGORIES))


def described(kind: str) -> str:
    """A kind of placeholder in words that follow "it is"."""
    return _DESCRIPTIONS.get(kind, "declared a placeholder")


def identifier_columns(frame: pl.DataFrame, spec: Spec) -> dict[str, str]:
    """The columns that an exact comparison leaves out, each with the reason."""
    reasons = {values.name: _reason(values, spec) for values in frame.iter_columns()}
    return {name: reason for name, reason in reasons.items() if reason}


def _reason(values: pl.Series, spec: Spec) -> str | None:
    name, declared = values.name, spec.column(values.name)
    if name == spec.privacy.unit != "row":
        return "it identifies the privacy unit"
    is_text = values.dtype in (pl.String, pl.Categorical, pl.Enum)
    present = values.alias("").drop_nulls()
    is_whole = values.dtype.is_numeric() and (present.cast(pl.Float64) % 1).fill_nan(0).sum() == 0
    stored = ColumnType("text" if is_text else "integer" if is_whole else "float")
    kind = placeholder_kind(name, stored, declared)
    if kind and may_be_category(name, declared):
        kind = None if present.n_unique() <= most_categories(len(present)) else kind
    elif kind and may_be_no_contact(name, stored, declared):
        kind = None if contact_count(values) <= most_stray_contacts(len(present)) else kind
    if kind:
        return f"it is {described(kind)}"
    if declared.placeholder is False or declared.levels or declared.prefix:
        return None
    if is_text and len(present) >= _FEWEST_ROWS_TO_TELL and present.is_unique().mean() > 0.9:  # type: ignore[operator]
        return "its values hardly repeat"
    return None


def _kind_by_name(name: str) -> str | None:
    words = _words(name)
    if _ABOUT.search(words):
        return None
    for kind, pattern in _KINDS.items():
        if pattern.search(words):
            return kind
    return "identifier" if _UNIT.search(words) or _RECORD_ID.search(words) else None


def _words(name: str) -> str:
    """`CustomerID2` and `customer id 2` both give `customer_id_2`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z0-9])|(?<=[A-Z])(?=[A-Z][a-z]{2}|[0-9])", " ", name)
    return "_".join(re.findall(r"[^\W_]+", spaced.replace("#", " no").lower()))
