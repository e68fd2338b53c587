"""Which episodes fall in a period."""

from __future__ import annotations

from datetime import UTC, datetime

import numpy as np
import pandas as pd

from sac_analysis.arrays import Bools
from sac_analysis.errors import SacError
from sac_analysis.words import code


def during(times: pd.Series, since: str = "", until: str = "") -> Bools:
    """From ``since`` up to, but without, ``until``. Each is ISO 8601, or empty for no limit."""
    mask = times.notna().to_numpy()
    if not mask.any():
        raise SacError(f"This log has no times, so it has no periods. Add a {code('timestamp')}.")
    if since:
        mask = np.logical_and(mask, (times >= _moment(since)).to_numpy())
    if until:
        mask = np.logical_and(mask, (times < _moment(until)).to_numpy())
    if not mask.any():
        raise SacError(
            f"No episode falls in {code(f'{since}..{until}')}. The log runs from "
            f"{times.min():%Y-%m-%d %H:%M} to {times.max():%Y-%m-%d %H:%M} UTC."
        )
    return mask


def _moment(text: str) -> datetime:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError as error:
        raise SacError(
            f"{code(text)} is not a time. Write it as 2026-10-26 or 2026-10-26T14:30."
        ) from error
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
