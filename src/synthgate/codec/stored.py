"""Dataclasses as plain data and back, by pydantic. Their fields are the model file's format.

A class checks its own invariants in `__post_init__`, which loading runs.
"""

from collections.abc import Callable
from functools import cache
from typing import Annotated, Any, NamedTuple, TypeVar, get_args

import numpy as np
from numpy.typing import NDArray
from pydantic import (
    AfterValidator,
    GetCoreSchemaHandler,
    GetPydanticSchema,
    PlainSerializer,
    SerializationInfo,
    TypeAdapter,
    ValidationInfo,
)

T = TypeVar("T")
K = TypeVar("K")


class State(NamedTuple):
    fields: dict[str, Any]
    """As JSON holds them, with each array's name in its place."""
    arrays: dict[str, NDArray[Any]]


adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


def dump(kind: type[T], value: T) -> State:
    arrays: dict[str, NDArray[Any]] = {}
    return State(adapter(kind).dump_python(value, mode="json", context=arrays), arrays)


def load(kind: type[T], state: State) -> T:
    """A state that `dump` did not give may raise anything."""
    value: T = adapter(kind).validate_python(state.fields, context=dict(state.arrays))
    return value


def stored_as(form: Any, to_form: Any, from_form: Any) -> GetPydanticSchema:
    """An annotation for values that are stored as the type `form`, through these two functions."""
    stored = Annotated[form, AfterValidator(from_form), PlainSerializer(to_form, return_type=form)]
    return GetPydanticSchema(lambda _, handler: handler.generate_schema(stored))


def dump_fields(value: Any, info: SerializationInfo[Any]) -> Any:
    """A serializer by the value's own class. A union's tries several, and numbers arrays twice."""
    return adapter(type(value)).dump_python(value, mode="json", context=info.context)


def _put_array(array: NDArray[Any], info: SerializationInfo[Any]) -> str:
    name = str(len(info.context))
    info.context[name] = array
    return name


def _take_array(name: str, info: ValidationInfo[Any]) -> NDArray[Any]:
    """Each is taken once, so that a small file cannot describe a huge model."""
    array: NDArray[Any] = info.context.pop(name)
    if array.dtype.kind not in "biuf" or not np.isfinite(array).all():
        raise ValueError("an array must hold finite numbers")
    return array


def _as_pairs(source: Any, handler: GetCoreSchemaHandler) -> Any:
    form = list.__class_getitem__(tuple.__class_getitem__(get_args(source)))
    annotation = stored_as(form, lambda items: list(items.items()), lambda pairs: dict(pairs))
    return handler.generate_schema(Annotated[Any, annotation])


Array = Annotated[T, stored_as(str, _put_array, _take_array)]
"""A NumPy array of the given type, which is stored beside the JSON."""
Pairs = Annotated[dict[K, T], GetPydanticSchema(_as_pairs)]
"""A mapping whose keys are not text."""
