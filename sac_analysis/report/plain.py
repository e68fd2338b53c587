"""Results as strict JSON."""

from __future__ import annotations

import dataclasses
import json
import math
from collections.abc import Mapping
from datetime import datetime
from typing import Any


def plain(value: Any) -> Any:
    """Dataclasses, tables and arrays as dicts and lists; what is unknown becomes None."""
    if isinstance(value, str | bool) or value is None:
        return value
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, datetime):
        return value.isoformat() if value == value else None  # NaT is not itself
    if dataclasses.is_dataclass(value):
        return {f.name: plain(getattr(value, f.name)) for f in dataclasses.fields(value)}
    if hasattr(value, "columns"):
        return plain(value.to_dict("records"))
    return plain(value.tolist()) if hasattr(value, "tolist") else value


def to_json(value: Any) -> str:
    return json.dumps(plain(value), indent=2, allow_nan=False)
