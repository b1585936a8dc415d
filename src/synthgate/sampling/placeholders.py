"""Fresh values for identifiers, names, contacts and free text. They owe nothing to a real row.

Contacts lie in ranges reserved for examples: domains by RFC 2606, IP addresses by RFC 3849, and
the North American telephone numbers 555-0100 to 555-0199.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
import polars as pl
from numpy.typing import NDArray

from synthgate.data.schema import Placeholder
from synthgate.data.types import ColumnType

Serials = NDArray[np.uint64]

_POOL = 2_000
"""How many values of each kind are asked of Faker: a round number, not tuned."""
_LETTERS = pl.Series(list("ABCDEFGHIJKLMNOPQRSTUVWXYZ"))
_HEX_GROUPS = pl.Series([f"{number:x}" for number in range(1 << 11)])
_TOKEN_BITS = 33
_PHONE_BITS = 16
# (first number, bits). Real identifiers count up from 1 or have a few digits; these lie at the far
# end of their type, and within the 15 digits that a spreadsheet keeps.
_WIDE = (9 * 10**14, 46)
_NARROW = {
    "Int8": (-(2**7), 7),
    "Int16": (-(2**15), 15),
    "Int32": (2**30, 30),
    "UInt8": (2**7, 7),
    "UInt16": (2**15, 15),
    "UInt32": (2**31, 31),
    "Float32": (2**23, 23),
}


def distinct_values(placeholder: Placeholder, column_type: ColumnType) -> int:
    """How many serial numbers are sure to give different values."""
    if column_type.kind == "text":
        return 1 << _TOKEN_BITS if placeholder.kind in _DISTINCT else 0
    return 1 << (_PHONE_BITS if _is_phone(placeholder, column_type) else _range(column_type)[1])


def fresh_values(
    placeholder: Placeholder,
    serials: Serials,
    key: int,
    column_type: ColumnType,
    rng: np.random.Generator,
) -> pl.Series:
    """One value for each serial number. `key` picks the order in which values are used."""
    maker = _ValueMaker(serials, key, rng)
    if column_type.kind == "text":
        make = _DISTINCT.get(placeholder.kind) or _REPEATING[placeholder.kind]
        values = make(maker)
    elif _is_phone(placeholder, column_type):
        values = maker.phone_number()
    else:
        first, bits = _range(column_type)
        values = maker.number(bits) + first
    values = values.cast(column_type.dtype)
    if not placeholder.null_share:
        return values
    return values.scatter(np.flatnonzero(rng.random(len(serials)) < placeholder.null_share), None)


def _is_phone(placeholder: Placeholder, column_type: ColumnType) -> bool:
    return placeholder.kind == "phone" and _range(column_type) == _WIDE


def _range(column_type: ColumnType) -> tuple[int, int]:
    return _NARROW.get(column_type.storage, _WIDE)


@dataclass(frozen=True)
class _ValueMaker:
    serials: Serials
    key: int
    rng: np.random.Generator

    def number(self, bits: int) -> pl.Series:
        """A permutation of the numbers below 2^bits: each step can be undone."""
        mask = (1 << bits) - 1
        mixed = (self.serials + np.uint64(self.key)) & mask
        for multiplier in (0x9E3779B97F4A7C15, self.key | 1):
            mixed = (mixed * np.uint64(multiplier)) & mask
            mixed ^= mixed >> (bits + 1) // 2
        return pl.Series(mixed, dtype=pl.Int64)

    def token(self) -> pl.Series:
        return self.number(_TOKEN_BITS).cast(pl.String).str.zfill(10)

    def pick(self, pool: pl.Series) -> pl.Series:
        return pool.gather(self.rng.integers(len(pool), size=len(self.serials)))

    def fake(self, provider: str) -> pl.Series:
        return self.pick(_pool(provider))

    def name(self) -> pl.Series:
        return self.fake("first_name") + " " + self.pick(_LETTERS) + ". " + self.fake("last_name")

    def email(self) -> pl.Series:
        person = (self.fake("first_name") + "." + self.fake("last_name")).str.to_lowercase()
        return person + "." + self.token() + "@example.org"

    def phone_number(self) -> pl.Series:
        number = self.number(_PHONE_BITS)
        return (number // 100 + 201) * 10**7 + 555_0100 + number % 100

    def phone(self) -> pl.Series:
        digits = self.phone_number().cast(pl.String)
        extension = (" x" + pl.Series(self.serials >> _PHONE_BITS).cast(pl.String)).replace(
            " x0", ""
        )
        return digits.str.head(3) + "-555-" + digits.str.tail(4) + extension

    def ip_address(self) -> pl.Series:
        number, size = self.number(_TOKEN_BITS), len(_HEX_GROUPS)
        a, b, c = (_HEX_GROUPS.gather(number // size**place % size) for place in range(3))
        return "2001:db8::" + a + ":" + b + ":" + c

    def address(self) -> pl.Series:
        house = self.fake("building_number").str.strip_chars_start("0")
        return house + " " + self.fake("last_name") + " Example " + self.fake("street_suffix")


@cache
def _pool(provider: str) -> pl.Series:
    from faker import Faker

    faker = Faker("en_US", use_weighting=False)
    faker.seed_instance(0)
    make = getattr(faker, provider)
    return pl.Series(sorted({make() for _ in range(_POOL)}))


_DISTINCT: dict[str, Callable[[_ValueMaker], pl.Series]] = {
    "identifier": lambda maker: "SYN-" + maker.token(),
    "email": _ValueMaker.email,
    "phone": _ValueMaker.phone,
    "ip_address": _ValueMaker.ip_address,
    "url": lambda maker: "https://example.org/" + maker.token(),
}
_REPEATING: dict[str, Callable[[_ValueMaker], pl.Series]] = {
    "name": _ValueMaker.name,
    "address": _ValueMaker.address,
    "text": lambda maker: maker.fake("sentence") + " " + maker.fake("sentence"),
    **{
        provider: lambda maker, provider=provider: maker.fake(provider)
        for provider in ("first_name", "last_name", "city", "company", "country", "job", "word")
    },
}
KINDS = (*_DISTINCT, *_REPEATING)
