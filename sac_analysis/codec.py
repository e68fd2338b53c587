"""Results as plain data, for the cache on disk.

Decoding only fills in the fields of SAC's own result types, and imports only their modules. So a
file from someone else cannot run code.

The format is MessagePack. Text, Python's numbers and None stand as they are, and every other value
is a list that starts with its kind.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import fields, is_dataclass
from datetime import date, datetime
from importlib import import_module
from typing import Any

import msgspec

from sac_analysis.errors import Lacks
from sac_analysis.lazy import lazy_imports

with lazy_imports(globals()):
    import numpy as np
    import pandas as pd
    from scipy.sparse import csc_array, csr_array

# Where results are defined. Records elsewhere may name a file, a command or a model to load.
RESULT_MODULES = (
    "bill", "compare", "diagnostics", "features", "findings", "intervals", "router", "selection",
    "settings", "simulate", "solver", "verdict",
)  # fmt: skip
_ACTIVE = ("sac_analysis.router.embeddings", "sac_analysis.router.integrations")
_SEQUENCES = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}


class NotData(TypeError):
    """A value, such as a function, that cannot be stored."""


def encode(value: Any) -> bytes:
    """Raises `NotData` for what `decode` could not give back."""
    return msgspec.msgpack.encode(_plain(value))


def decode(content: bytes) -> Any:
    """Raises ValueError for anything that `encode` would not have written."""
    try:
        return _built(msgspec.msgpack.decode(content))
    except Exception as error:  # NumPy, pandas and SciPy each have their own ways to refuse
        raise ValueError("not a stored result") from error


def _plain(value: Any) -> Any:
    kind = type(value)
    if value is None or kind in (bool, int, float, str, bytes):
        return value
    name, *parts = _parts(value, kind)
    return [name, *map(_plain, parts)]


def _parts(value: Any, kind: type) -> tuple[Any, ...]:
    """The value's kind, and the arguments of that kind's builder."""
    if kind in _SEQUENCES.values():
        return kind.__name__, *value
    if kind is dict:
        return "dict", list(value), list(value.values())
    if kind is np.ndarray and value.dtype == object:
        return "objects", value.shape, list(value.flat)
    if kind is np.ndarray and not value.dtype.names:
        return "array", value.shape, value.dtype.str, value.tobytes()
    if isinstance(value, np.generic):
        return "scalar", np.asarray(value)
    if kind in (csr_array, csc_array):
        return "sparse", kind.__name__, value.shape, value.data, value.indices, value.indptr
    if kind is Lacks:
        return "lacks", str(value)
    if kind in (date, datetime):
        return kind.__name__, value.isoformat()
    if (names := _field_names(kind)) is not None:
        return "record", kind.__module__, kind.__name__, {n: getattr(value, n) for n in names}
    return _pandas_parts(value, kind)


def _pandas_parts(value: Any, kind: type) -> tuple[Any, ...]:
    if value is pd.NaT or value is pd.NA:
        return ("NaT" if value is pd.NaT else "NA",)
    if kind is pd.DataFrame:
        return "frame", value.index, value.columns, *(_values(c) for _, c in value.items())
    if kind is pd.Series:
        return "series", value.index, value.name, _values(value)
    if kind is pd.RangeIndex:
        return "range", value.start, value.stop, value.step, value.name
    if kind is pd.MultiIndex:
        return "levels", *map(value.get_level_values, range(value.nlevels))
    if isinstance(value, pd.Index):
        return "index", _values(value), value.name
    if kind is pd.Categorical:
        return "categories", value.codes, value.categories, value.ordered
    if kind is pd.Timedelta:
        return "duration", value.to_timedelta64()
    if kind is pd.Timestamp:
        return "time", value.to_datetime64(), str(value.tz) if value.tz else None
    if kind is pd.arrays.DatetimeArray and value.tz:
        return "times", value.tz_convert(None).to_numpy(), str(value.tz)
    if isinstance(value, pd.api.extensions.ExtensionArray):  # text, and numbers with gaps
        return "column", value.to_numpy(object, na_value=None), str(value.dtype)
    raise NotData(f"A result holds a {kind.__module__}.{kind.__qualname__}, which is not data.")


def _values(column: pd.Series | pd.Index) -> Any:
    return column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array


def _defines_results(module: str) -> bool:
    package, part, *_ = f"{module}.".split(".")
    return package == "sac_analysis" and part in RESULT_MODULES and not module.startswith(_ACTIVE)


def _field_names(kind: Any) -> tuple[str, ...] | None:
    """None unless this is a dataclass, Struct or NamedTuple of SAC's results."""
    if not isinstance(kind, type) or not _defines_results(kind.__module__):
        return None
    if kind.__name__ != kind.__qualname__:
        return None
    if is_dataclass(kind):
        return tuple(field.name for field in fields(kind))
    return getattr(kind, "__struct_fields__", getattr(kind, "_fields", None))


def _built(plain: Any) -> Any:
    if not isinstance(plain, list):
        return plain
    name, parts = plain[0], [_built(part) for part in plain[1:]]
    return _SEQUENCES[name](parts) if name in _SEQUENCES else _BUILDERS[name](*parts)


def _record(module: str, name: str, values: dict[str, Any]) -> Any:
    kind: Any = vars(import_module(module))[name] if _defines_results(module) else None
    if _field_names(kind) != tuple(values):
        raise ValueError("not a result's type and fields")
    if not is_dataclass(kind):
        return kind(**values)
    record: Any = object.__new__(kind)  # type: ignore[arg-type]
    for field, value in values.items():
        object.__setattr__(record, field, value)
    return record


def _sparse(name: str, shape: tuple[int, int], *arrays: np.ndarray) -> Any:
    matrix = {"csr_array": csr_array, "csc_array": csc_array}[name](arrays, shape=shape)
    matrix.check_format()
    return matrix


def _frame(index: pd.Index, names: pd.Index, *columns: Any) -> pd.DataFrame:
    series = {n: pd.Series(values, dtype=values.dtype) for n, values in enumerate(columns)}
    frame = pd.DataFrame(series, index=pd.RangeIndex(len(index)))
    return frame.set_axis(index).set_axis(names, axis="columns")


def _in_zone(times: Any, zone: str | None) -> Any:
    return times.tz_localize("UTC").tz_convert(zone) if zone else times


_BUILDERS: dict[str, Callable[..., Any]] = {
    "dict": lambda keys, values: dict(zip(keys, values, strict=True)),
    "objects": lambda shape, values: np.fromiter(values, object).reshape(shape),
    # `frombuffer` refuses the object type, whose bytes would be pointers.
    "array": lambda shape, dtype, data: np.frombuffer(data, dtype).reshape(shape).copy(),
    "scalar": lambda array: array[()],
    "sparse": _sparse,
    "lacks": Lacks,
    "date": date.fromisoformat,
    "datetime": datetime.fromisoformat,
    "record": _record,
    "NaT": lambda: pd.NaT,
    "NA": lambda: pd.NA,
    "frame": _frame,
    "series": lambda index, name, values: pd.Series(values, index, values.dtype, name),
    "range": lambda start, stop, step, name: pd.RangeIndex(start, stop, step, name=name),
    "levels": lambda *levels: pd.MultiIndex.from_arrays(levels),
    "index": lambda values, name: pd.Index(values, values.dtype, name=name),
    "categories": lambda *parts: pd.Categorical.from_codes(*parts),
    "duration": lambda length: pd.Timedelta(length),
    "time": lambda time, zone: _in_zone(pd.Timestamp(time), zone),
    "times": lambda times, zone: _in_zone(pd.array(times), zone),
    "column": lambda values, dtype: pd.array(values, dtype),
}
