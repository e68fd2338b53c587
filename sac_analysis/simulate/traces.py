"""A simulated problem as a log, with the truth written into the tools' names."""

from __future__ import annotations

import numpy as np
import pandas as pd

from sac_analysis.features.problems import OutcomeProblem
from sac_analysis.simulate.agents import Simulated
from sac_analysis.simulate.scenario import Truth

_START = pd.Timestamp("2026-01-01", tz="UTC")


def catalog(truth: Truth) -> pd.DataFrame:
    """server, name and description of each tool, in the problem's order."""
    labels = pd.Series(np.arange(len(truth.servers))).astype(str)
    labels = labels.str.zfill(len(labels.iloc[-1]))
    name = ("tool_" + labels).to_numpy(dtype=object, copy=True)
    about = np.full(len(name), "Generated. It has no effect.", dtype=object)
    name[truth.support] = "TRUE_" + name[truth.support]
    about[truth.support] = "Generated. It truly matters."
    for pair in truth.pairs:
        for tool, other in (pair, pair[::-1]):
            name[tool] += f"_pairs_with_{labels[other]}"
            about[tool] += f" It pays off more together with tool {labels[other]}."
    for twin, tool in zip(truth.twins, truth.support, strict=False):
        name[twin] += f"_twin_of_{labels[tool]}"
        about[twin] += f" It is often called along with tool {labels[tool]}."
    mark = np.where(np.isin(truth.servers, truth.servers[truth.support]), "TRUE_", "")
    server = mark + ("server_" + pd.Series(truth.servers).astype(str))
    return pd.DataFrame({"server": server, "name": name, "description": about})


def traces(simulated: Simulated) -> pd.DataFrame:
    """A row a call. Each row of the problem is an episode of one step, a minute after the last."""
    problem, tools = simulated.problem, catalog(simulated.truth)
    sizes = np.diff(problem.used.indptr)
    episode = np.repeat(np.arange(problem.n_rows), np.maximum(sizes, 1))
    tool = np.full(len(episode), len(tools))  # one past the end: an episode without calls
    tool[sizes[episode] > 0] = problem.used.indices
    table = pd.DataFrame(
        {
            "episode_id": episode,
            "step": 0,
            "server": np.append(tools["server"], "")[tool],
            "tool": np.append(tools["name"], "")[tool],
            "timestamp": _START + pd.to_timedelta(episode, unit="min"),
        }
    )
    if isinstance(problem, OutcomeProblem):
        table["reward"] = problem.reward[episode]
    for kind in range(problem.width if problem.width > 1 else 0):
        table[f"belief_{kind}"] = simulated.beliefs[episode, kind]
        table[f"true_belief_{kind}"] = simulated.true_beliefs[episode, kind]
    return table
