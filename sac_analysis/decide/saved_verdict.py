"""The parts of a verdict's JSON that a later log is held against."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from sac_analysis.errors import SacError
from sac_analysis.words import code

Share = Annotated[float, Meta(ge=0, le=1)]
Count = Annotated[int, Meta(ge=0)]


class SavedTool(Struct):
    id: str
    server: str
    name: str
    verdict: Literal["keep", "defer", "unknown", "drop"]


class SavedShare(Struct):
    estimate: Share


class SavedMean(Struct):
    estimate: float
    high: float | None  # of Student's interval; None from a single task


class SavedLog(Struct):
    has_catalog: bool
    success_at: float | None
    outcome: SavedMean | None
    outcome_tasks: Count


class SavedSettings(Struct):
    aliases: list[tuple[str, str]] = []


class SavedVerdict(Struct):
    tools: Annotated[list[SavedTool], Meta(min_length=1)]
    coverage: SavedShare
    coverage_tasks: Count
    risk: Share
    drop_risk: Share
    log: SavedLog
    settings: SavedSettings


def load_verdict(path: str | Path) -> SavedVerdict:
    try:
        # Some shells write a redirected file as UTF-16, which json reads and msgspec does not.
        return msgspec.convert(json.loads(Path(path).read_bytes()), SavedVerdict)
    except OSError as error:
        raise SacError(f"Could not read {code(path)}: {error.strerror}.") from error
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise SacError(
            f"{code(path)} is not a saved verdict: {code(error)}. Write one with "
            f"{code('sac export SOURCE --to json -o verdict.json')}."
        ) from error
