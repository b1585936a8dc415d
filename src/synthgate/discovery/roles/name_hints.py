"""What a column's name suggests. The lists are English, so only the rows can decide."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

Subject = Literal["person", "maybe person", "other person", "record", "row"]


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
    sender spouse supervisor teacher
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


def _ending(pattern: str) -> re.Pattern[str]:
    """Matches a name whose last words are `pattern`: the head of a compound comes last."""
    return re.compile(f"(?:^|_)(?:{pattern})(?:_(?:[0-9]+|hash|hashed))?$")


_IDENTIFIERS: dict[Subject, re.Pattern[str]] = {
    "person": _ending(
        f"{_PERSON}_?(?:{_ID}|{_NUMBER}|key|ref|code|hash|token)|{_ID}_{_PERSON}"
        f"|(?:social_security|medical_record|national_insurance|{_OFFICIAL})_?(?:{_ID}|{_NUMBER})"
        "|ssn|mrn|iban|nino|usubjid|user_?name|screen_?name"
    ),
    "maybe person": _ending(
        "^(?:login|passport|pid|user|account|customer|patient|person|client|employee|participant"
        "|respondent|subject)"
    ),
    "other person": _ending(f"{_OTHER_PERSON}_?(?:{_ID}|{_NUMBER})"),
    "record": _ending(f"^{_ID}|^id_?(?:{_NUMBER}|code)|{_RECORD}_?(?:{_ID}|{_NUMBER}|ref)"),
}
_ANY_ID = _ending(f"{_ID}|rowid|^id_.+")
_COUNTER = re.compile(f"^(?:unnamed(?:_0)*|column_1|index|idx|row(?:_?(?:names?|{_NUMBER}))?)$")
_KINDS = {
    "email": _ending("e_?mail(?:_?addr(?:ess)?|_?id)?"),
    "phone": _ending(
        f"(?:tele|cell_?|mobile_?)?phone(?:_?{_NUMBER})?|(?:mobile|cell|tel|fax|contact)_?{_NUMBER}"
        "|^mobile?|tel|tlf|telefono?|fax|msisdn"
    ),
    "ip_address": _ending("^ip|(?:client|remote|user|source|src|dst)_ip|ip_?addr(?:ess)?|ipv_[46]"),
    "first_name": _ending("(?:first|given|middle|fore|nick|f)_?name"),
    "last_name": _ending("(?:last|family|sur|maiden|l)_?name"),
    "name": _ending(f"(?:full|legal|display|{_PERSON}|{_OTHER_PERSON})_?name"),
    "address": _ending("addr(?:ess)?(?:_?line)?|^street"),
    "url": _ending("url|website|homepage"),
    "text": _ending(
        "comments?|notes?|remarks?|description|narrative|feedback|message|free_?text|bio|^text"
    ),
}
# `has_phone` and `days_since_email` are facts about a contact, and not the contact.
_ABOUT = re.compile(
    "^(?:has|have|is|was|no|n|num|number_of|count|total|avg|mean|uses?|owns?|valid|verified|same)_"
    "|(?:^|_)(?:since|per|by|via|at|with|opt)_"
)

_ORDINARY = re.compile(
    "(?:^|_)(?:date|day|week|month|year|time|hour|age|rank|amount|price|cost|salary|income|total"
    "|tax|count|pop|population|state|country|weight"
    "|zip|zipcode|postcode|postal|fips|geoid|tract|county|city|town|district|region|school"
    "|store|shop|site|station|product|item|sku|ean|upc|barcode|isbn|icd|diagnosis|version)(?:_|$)"
    "|(?:year|pop)$"
)


@dataclass(frozen=True)
class Hint:
    kind: str | None = None
    """The kind of placeholder that it suggests."""
    of: Subject | None = None
    """What it names. A `record` is what the table is about, and an `other person` is not."""
    is_ordinary: bool = False
    """Whether it speaks of a time, an amount, a place or a thing."""


@lru_cache(maxsize=4096)
def hint_of(name: str) -> Hint:
    words = _words(name)
    if _ABOUT.search(words):
        return Hint(is_ordinary=True)
    for kind, pattern in _KINDS.items():
        if pattern.search(words):
            return Hint(
                kind, "person" if kind == "email" else "other person" if "name" in kind else None
            )
    if words == "name":
        return Hint("name", "record")
    for subject, pattern in _IDENTIFIERS.items():
        if pattern.search(words):
            return Hint("identifier", subject)
    if name.strip() in ("", "№") or _COUNTER.search(words):
        return Hint("identifier", "row")
    is_ordinary = bool(_ORDINARY.search(words))
    return Hint("identifier" if _ANY_ID.search(words) else None, is_ordinary=is_ordinary)


def _words(name: str) -> str:
    """`CustomerID2` and `customer id 2` both give `customer_id_2`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z0-9])|(?<=[A-Z])(?=[A-Z][a-z]{2}|[0-9])", " ", name)
    return "_".join(re.findall(r"[^\W_]+", spaced.replace("#", " no").lower()))
