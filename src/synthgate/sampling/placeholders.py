"""Fresh values for identifiers, names, contacts and free text. They owe nothing to a real row.

Contacts lie in ranges reserved for examples: domains by RFC 2606, IP addresses by RFC 3849, and
the North American telephone numbers 555-0100 to 555-0199.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np
import polars as pl
from numpy.typing import NDArray

from synthgate.data.dataset import UNIT
from synthgate.data.schema import Placeholder
from synthgate.data.types import ColumnType, Types

Serials = NDArray[np.uint64]

_DISTINCT = ("identifier", "email", "phone", "ip_address", "url")
_FROM_FAKER = ("first_name", "last_name", "city", "company", "country", "job", "word")
KINDS = (*_DISTINCT, "name", "address", "text", *_FROM_FAKER)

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


@dataclass(frozen=True)
class Shard:
    """One of several samplers of one table. They take serial numbers in turn, so none repeats."""

    number: int
    count: int
    seed: int


class FreshColumns:
    """The placeholders of one table, whose serial numbers run on from batch to batch."""

    def __init__(
        self,
        placeholders: Mapping[str, Placeholder],
        types: Types,
        rng: np.random.Generator,
        shard: Shard | None = None,
    ) -> None:
        self._placeholders, self._types, self._rng = placeholders, types, rng
        self._serials = dict.fromkeys(placeholders, 0)
        self._shard = shard or Shard(0, 1, int(rng.integers(1 << 62)))
        shared = np.random.default_rng(self._shard.seed)
        self._orders = {name: int(shared.integers(1 << 62)) for name in placeholders}

    def added(self, frame: pl.DataFrame, names: Collection[str]) -> pl.DataFrame:
        for name in names:
            fresh, owners, count = self._placeholders[name], None, frame.height
            if fresh.is_shared:
                owners = frame[UNIT].rle_id()
                count = owners.n_unique()
            turns = np.arange(count, dtype=np.uint64) + self._serials[name]
            self._serials[name] += count
            serials = turns * self._shard.count + self._shard.number
            values = fresh_values(fresh, serials, self._orders[name], self._types[name], self._rng)
            frame = frame.hstack(
                [(values if owners is None else values.gather(owners)).alias(name)]
            )
        return frame


def distinct_values(placeholder: Placeholder, column_type: ColumnType) -> int:
    """How many serial numbers are sure to give different values."""
    if column_type.kind == "text":
        return 1 << _TOKEN_BITS if placeholder.kind in _DISTINCT else 0
    _, bits = _NARROW.get(column_type.storage, _WIDE)
    return 1 << (_PHONE_BITS if _is_phone(placeholder, column_type) else bits)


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
        values = maker.text(placeholder.kind)
    elif _is_phone(placeholder, column_type):
        values = maker.phone_number()
    else:
        first, bits = _NARROW.get(column_type.storage, _WIDE)
        values = maker.number(bits) + first
    values = values.cast(column_type.dtype)
    if not placeholder.null_share:
        return values
    return values.scatter(np.flatnonzero(rng.random(len(serials)) < placeholder.null_share), None)


def _is_phone(placeholder: Placeholder, column_type: ColumnType) -> bool:
    return placeholder.kind == "phone" and column_type.storage not in _NARROW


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

    def phone_number(self) -> pl.Series:
        number = self.number(_PHONE_BITS)
        return (number // 100 + 201) * 10**7 + 555_0100 + number % 100

    def text(self, kind: str) -> pl.Series:
        fake = self.fake
        match kind:
            case "identifier":
                return "SYN-" + self.token()
            case "url":
                return "https://example.org/" + self.token()
            case "email":
                person = (fake("first_name") + "." + fake("last_name")).str.to_lowercase()
                return person + "." + self.token() + "@example.org"
            case "phone":
                digits = self.phone_number().cast(pl.String)
                extra = " x" + pl.Series(self.serials >> _PHONE_BITS).cast(pl.String)
                return digits.str.head(3) + "-555-" + digits.str.tail(4) + extra.replace(" x0", "")
            case "ip_address":
                number, size = self.number(_TOKEN_BITS), len(_HEX_GROUPS)
                a, b, c = (_HEX_GROUPS.gather(number // size**place % size) for place in range(3))
                return "2001:db8::" + a + ":" + b + ":" + c
            case "name":
                return fake("first_name") + " " + self.pick(_LETTERS) + ". " + fake("last_name")
            case "address":
                house = fake("building_number").str.strip_chars_start("0")
                return house + " " + fake("last_name") + " Example " + fake("street_suffix")
            case "text":
                return fake("sentence") + " " + fake("sentence")
        # The kind may come from a model file, which must not choose any other method of Faker.
        if kind not in _FROM_FAKER:
            raise ValueError("no such placeholder")
        return fake(kind)


@cache
def _pool(provider: str) -> pl.Series:
    from faker import Faker

    faker = Faker("en_US", use_weighting=False)
    faker.seed_instance(0)
    make = getattr(faker, provider)
    return pl.Series(sorted({make() for _ in range(_POOL)}))
