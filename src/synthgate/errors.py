"""The errors a user can cause. Any other exception is a fault in synthgate."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from unicodedata import normalize

from synthgate.column_names import given_name

# In a URL, which a Path leaves one slash of, and in its options.
_PASSWORD = re.compile(r"(\b[\w+]{2,20}:/+[^\s:/@]*:)\S*(?=@)|(\bpassword\s*=\s*)\S+", re.I)


class SynthgateError(Exception):
    """Base of every error that carries a message meant for the user."""

    def __str__(self) -> str:
        return without_passwords(given_name(super().__str__()))


class InputError(SynthgateError, ValueError):
    """A file, table, spec or argument cannot be used. The message names the cause and the fix."""


class BudgetExceededError(SynthgateError):
    """The ledger refused a spend because it would pass the data set's cap."""


class NotVerifiedError(SynthgateError):
    """A folder is not a passing release that the trusted key has signed."""


def without_passwords(text: str) -> str:
    """For a message that may quote a server's URL which was given in another argument's place."""
    return _PASSWORD.sub(r"\1\2***", text)


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A closing question for an error about an unknown name, or nothing if no choice is near."""
    by_folded = {choice.casefold(): choice for choice in choices}
    near = get_close_matches(folded := word.casefold(), by_folded, n=1)
    if near and near[0] != folded and normalize("NFC", near[0]) == normalize("NFC", folded):
        return f" Did you mean {by_folded[near[0]]!r}, with its accents stored in another way?"
    return f" Did you mean {by_folded[near[0]]!r}?" if near else ""
