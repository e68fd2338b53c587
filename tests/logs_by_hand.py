"""Small logs written out in a line or two."""

import numpy as np
import pandas as pd

import sac_analysis as sac


def frame(episodes, **columns):
    """Each episode is a list of ids, a step each; ``columns`` give one value an episode."""
    rows = [
        {
            "episode_id": f"e{number}",
            "server": tool.rpartition("/")[0],
            "tool": tool.rpartition("/")[2],
            **{name: values[number] for name, values in columns.items()},
        }
        for number, tools in enumerate(episodes)
        for tool in tools or [""]
    ]
    return pd.DataFrame(rows)


def catalog(ids):
    return [
        {
            "server": tool.rpartition("/")[0],
            "name": tool.rpartition("/")[2],
            "description": f"Does what {tool} does.",
            "inputSchema": {"type": "object"},
        }
        for tool in ids
    ]


def log(episodes, tools=None, offered=None, **columns):
    return sac.read(frame(episodes, **columns), catalog=tools and catalog(tools), offered=offered)


def routine(tools, tasks, seed=0):
    """Episodes that each call two of ``tools``, the first ones more often."""
    rng, share = np.random.default_rng(seed), 1 / np.arange(1, len(tools) + 1)
    return [rng.choice(tools, 2, p=share / share.sum()).tolist() for _ in range(tasks)]


def sentences(count, seed=0):
    """Requests of made-up words, no two alike."""
    letters = np.random.default_rng(seed).choice(list("abcdefghiklmnoprstuv"), (count, 7, 6))
    return [" ".join("".join(word) for word in request) for request in letters]


def days(count, span):
    """So many times, spread evenly over ``span`` days from a Monday."""
    return pd.Timestamp("2026-09-07", tz="UTC") + pd.to_timedelta(
        np.arange(count) * span / count, "D"
    )
