"""Which agent ran each episode: its model and its variant."""

from __future__ import annotations

import numpy as np
import pandas as pd

from sac_analysis.arrays import Ints
from sac_analysis.logs.log import Log

AGENT_LABELS = ("model", "variant")


def agent_labels(log: Log) -> tuple[str, ...]:
    """Those of model and variant that vary."""
    return tuple(
        name
        for name, values in log.labels.items()
        if name.casefold() in AGENT_LABELS and values.nunique() > 1
    )


def agent_codes(log: Log) -> Ints:
    """(E,) a number for each combination of them, from 0 without gaps."""
    agent = np.zeros(len(log.episodes), dtype=np.int64)
    for name in agent_labels(log):
        codes, values = pd.factorize(log.labels[name], sort=True)
        agent = pd.factorize(agent * len(values) + codes, sort=True)[0]
    return agent
