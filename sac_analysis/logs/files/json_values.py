"""Picking values out of decoded JSON of unknown shape. A wrong type reads as an absent value."""

import ast
import json
import math
import re
import warnings
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from typing import Any

import msgspec

from sac_analysis.logs.files.values import OUTCOME_WORDS, as_number, unix_seconds

Json = dict[str, Any]

_EPOCH, _from_iso = datetime(1970, 1, 1, tzinfo=UTC), datetime.fromisoformat
_NEARLY_ISO = re.compile(r"\d{4}[-/]|\d{8}T")  # as databases export it, or without separators
_OPENINGS = ("{", "[", '"')
_PYTHON = re.compile(r"\[*\{'")


def parse(document: str | bytes) -> Any:
    """JSON as programs write it, with NaN and halves of surrogate pairs; else ValueError."""
    try:
        return msgspec.json.decode(document)
    except ValueError:
        return json.loads(document)


def decoded(value: Any) -> Any:
    """What text holds, if it is JSON (however often encoded) or the repr that pandas saves."""
    while isinstance(value, str) and value.lstrip().startswith(_OPENINGS):
        try:
            value = parse(value)
        except ValueError:
            return _literal(value) if _PYTHON.match(value) else value
    return value


def _literal(source: str) -> Any:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(source)
    except (ValueError, SyntaxError, TypeError, MemoryError):
        return source


def mapping(value: Any) -> Json:
    if isinstance(value, str):
        value = decoded(value)
    return value if isinstance(value, dict) else {}


def objects(value: Any) -> list[Json]:
    """The objects in a list, or in the ``{"0": ..., "1": ...}`` that `nested` makes of one."""
    if not value:
        return []
    value = decoded(value)
    if isinstance(value, dict):
        places = [key for key in value if str(key).isdecimal()]
        value = [value[key] for key in sorted(places, key=lambda key: (len(str(key)), str(key)))]
    return [found for found in map(mapping, value) if found] if isinstance(value, list) else []


def at(value: Any, *paths: str) -> Any:
    """The value at the first dotted path that has one. Paths lead through encoded JSON too."""
    return _first(value, paths)


def word(value: Any, *paths: str) -> str:
    """`text` `at` a path."""
    found = _first(value, paths)
    return "" if found is None else text(found)


def _first(value: Any, paths: tuple[str, ...]) -> Any:
    if not isinstance(value, dict):
        value = mapping(value)
    for head, rest in _split(paths):
        if head in value:
            found = value[head]
            for key in rest:
                found = (found if isinstance(found, dict) else mapping(found)).get(key)
            if found is not None and found != "":
                return found
    return None


@cache
def _split(paths: tuple[str, ...]) -> list[tuple[str, list[str]]]:
    return [(head, rest) for head, *rest in (path.split(".") for path in paths)]


def text(value: Any) -> str:
    """A name or an id as valid Unicode."""
    if isinstance(value, str):
        return value if value.isascii() else value.encode(errors="replace").decode()
    return str(value) if isinstance(value, int | float) and value == value else ""


def number(value: Any) -> float | None:
    """A finite number, or an outcome in words, as a table's cell would be read."""
    try:
        found = float(value)
    except ValueError:
        found = as_number(str(value), OUTCOME_WORDS)
    except (TypeError, OverflowError):
        return None
    return found if math.isfinite(found) else None


def seconds(value: Any) -> float | None:
    """Seconds since 1970, from ISO 8601 (UTC unless it says) or a count of s, ms, µs or ns.

    This reads one time of a stream of records. Dates such as 01/02/24 can be told only from a
    whole column, by `values.read_times`.
    """
    try:
        if value[4] == "-":  # Nearly every time is like this, with a zone.
            value = _from_iso(value)
            return (value - _EPOCH).total_seconds()
    except (ValueError, TypeError, LookupError):
        pass
    if isinstance(value, str) and _NEARLY_ISO.match(value):
        with suppress(ValueError):
            value = _from_iso(value.upper().removesuffix(" UTC").replace("/", "-"))
    if isinstance(value, datetime):
        return (value if value.tzinfo else value.replace(tzinfo=UTC)).timestamp()
    if isinstance(value, list) and len(value) == 2:  # JavaScript's [seconds, nanoseconds]
        return (number(value[0]) or 0) + (number(value[1]) or 0) / 1e9
    count = number(value)
    return float(unix_seconds(count)) if count and 1 < count < 1e20 else None


def milliseconds(start: float | None, end: float | None) -> float | None:
    return (
        None
        if start is None or end is None or end < start
        else ((end - start) * 1e6 + 0.5) // 1 / 1e3
    )


def nested(flat: Mapping[Any, Any]) -> Json:
    """``{"a.b": 1}`` as ``{"a": {"b": 1}}``. Where ``a`` has a value as well, its key is ``""``."""
    tree: Json = {}
    for key, value in flat.items():
        if value is None or value == "":
            continue
        *path, last = str(key).split(".")
        branch = tree
        for part in path:
            inner = branch.get(part)
            if not isinstance(inner, dict):
                inner = branch[part] = {} if inner is None else mapping(inner) or {"": inner}
            branch = inner
        if isinstance(branch.get(last), dict):
            branch[last].update(mapping(value) or {"": value})
        else:
            branch[last] = value
    return tree


def valid(value: Any) -> Any:
    """A copy that any JSON writer accepts."""
    if isinstance(value, dict):
        return {text(key): valid(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [valid(item) for item in value]
    if isinstance(value, float):
        return value if abs(value) < float("inf") else None
    return value if value is None or isinstance(value, int) else text(value)
