"""The kinds of value that settings take, and how people may spell them."""

import enum
import inspect
import os
import re
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, PlainValidator

from pixelpg.config.code_refs import CodeRef

MAX_LAYERS = 16
FEWEST_SCHEDULE_STEPS = 1000  # so that a percentage isn't taken for a number of steps


class Fixed(enum.Enum):
    """Tags a setting, or a whole table, that can't change once training has begun."""

    BY_CHECKPOINT = enum.auto()  # a resumed run keeps it
    BY_POLICY = enum.auto()  # it shapes the weights, so a run that starts from them keeps it too


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _real(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def _whole(value: Any) -> Any:
    expected = "should be a whole number, such as 500000, 500_000 or 5e5"
    # To many people 500.000 is half a million, so it isn't read as 500.
    if isinstance(value, bool) or (isinstance(value, str) and re.search(r"\.000\s*$", value)):
        raise ValueError(expected)
    try:
        return float(value) if isinstance(value, str) else value
    except ValueError:
        raise ValueError(expected) from None


def _listed(value: Any) -> Any:
    """One value stands for a list of one, and no text for an empty list."""
    if isinstance(value, int | float | str) or callable(value):
        return [] if value == "" else [value]
    return value


def _words(value: Any) -> Any:
    """`left,right` as a list. Digits are keys too."""
    listed = _listed(value.split(",") if isinstance(value, str) and value else value)
    return [str(each).strip() for each in listed] if isinstance(listed, list | tuple) else value


def _check_schedule(value: Any) -> Any:
    expected = "should be a number from 0 up, [start, end] or [start, end, length]"
    try:
        points = [float(_real(point)) for point in _listed(value)]
    except (TypeError, ValueError, OverflowError):
        raise ValueError(expected) from None
    if not 1 <= len(points) <= 3 or not all(0 <= point < 1e6 for point in points[:2]):
        raise ValueError(expected)
    if len(points) == 3 and not (0 < points[2] <= 1 or points[2] >= FEWEST_SCHEDULE_STEPS):
        raise ValueError(
            "needs as its third entry a fraction of the run, above 0 and at most 1, or a number "
            f"of steps from {FEWEST_SCHEDULE_STEPS:,} up"
        )
    return points[0] if len(points) == 1 else points


def is_schedule(tags: list[Any]) -> bool:
    return any(getattr(tag, "func", None) is _check_schedule for tag in tags)


def _check_crop(crop: tuple[int, ...]) -> tuple[int, ...]:
    if crop and (len(crop) != 4 or not (0 <= crop[0] < crop[1] and 0 <= crop[2] < crop[3])):
        raise ValueError("should be [top, bottom, left, right], with top < bottom and left < right")
    return crop


def _check_range(bounds: tuple[float, ...]) -> tuple[float, ...]:
    if bounds and (len(bounds) != 2 or bounds[0] >= bounds[1]):
        raise ValueError("should be [low, high], with low < high")
    return bounds


def _check_layers(widths: tuple[int, ...]) -> tuple[int, ...]:
    if len(widths) > MAX_LAYERS:
        raise ValueError(f"should have at most {MAX_LAYERS} entries")
    return widths


def _code(value: Any) -> CodeRef:
    if not (isinstance(value, str | os.PathLike) or callable(value)):
        raise ValueError("should be a name, an import path, a class or a function")
    return CodeRef.of(value)


def _env(value: Any) -> CodeRef:
    if isinstance(value, int | float | list | dict | None):
        raise ValueError("should be an id, an import path, a function or an environment")
    return CodeRef.of(value)


def _algo(value: Any) -> CodeRef:
    return ref if (ref := _code(value)).is_code else CodeRef(_lower(ref))


def _part(value: Any) -> CodeRef:
    """A wrapper or an encoder. A lambda's name gains its line, so that runs can be told apart."""
    ref = _code(value)
    if inspect.isfunction(value) and ref.endswith("<lambda>"):
        return CodeRef.carrying(f"{ref}@{value.__code__.co_firstlineno}", value)
    return ref


def _wrapper(entry: Any) -> CodeRef | dict[str, Any]:
    if isinstance(entry, dict):
        return entry | {"id": _part(entry["id"])} if "id" in entry else entry
    if not (isinstance(entry, str) or callable(entry)):
        raise ValueError(
            "should each be an import path, a class or a function, or a table with one of those "
            "as its `id` beside the arguments"
        )
    return _part(entry)


AnyCase = BeforeValidator(_lower)
AS_IT_IS = PlainSerializer(lambda value: value)  # so that a dump keeps what a `CodeRef` carries
EnvRef = Annotated[CodeRef, PlainValidator(_env), AS_IT_IS]
AlgoRef = Annotated[CodeRef, PlainValidator(_algo), AS_IT_IS]
EncoderRef = Annotated[CodeRef, PlainValidator(_part), AS_IT_IS]
Listed = BeforeValidator(_listed)
Real = Annotated[float, BeforeValidator(_real)]
Fraction = Annotated[Real, Field(ge=0, le=1)]
Weight = Annotated[Real, Field(ge=0)]
Whole = Annotated[int, BeforeValidator(_whole), Field(ge=0, lt=2**53)]
Count = Annotated[int, BeforeValidator(_whole), Field(ge=1, lt=2**53)]
Width = Annotated[int, BeforeValidator(_whole), Field(ge=1, le=16_384)]
Widths = Annotated[tuple[Width, ...], Listed, AfterValidator(_check_layers)]
Wrappers = Annotated[tuple[Annotated[Any, PlainValidator(_wrapper)], ...], Listed]
Names = Annotated[tuple[str, ...], Listed]
Words = Annotated[tuple[str, ...], BeforeValidator(_words)]
Crop = Annotated[tuple[Whole, ...], Listed, AfterValidator(_check_crop)]
Range = Annotated[tuple[Real, ...], Listed, AfterValidator(_check_range)]
Schedule = Annotated[float | tuple[float, ...], BeforeValidator(_check_schedule)]
