"""Simulated agents: problems of both models, each with its truth, and those problems as logs."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Generic, TypeVar

import numpy as np
import pandas as pd
from scipy.linalg import helmert
from scipy.sparse import csr_array
from scipy.special import comb

from sac_analysis.arrays import Floats, Ints
from sac_analysis.diagnostics.belief.states import mistaken, wrong_kinds
from sac_analysis.errors import SacError
from sac_analysis.features.incidence import indicator, row_of_entries
from sac_analysis.features.problems import ChoiceProblem, OutcomeProblem
from sac_analysis.simulate.scenario import Scenario, Truth, draw_truth

_CONCENTRATION = 0.2  # of the Dirichlet: most beliefs lean clearly towards one kind
_START = pd.Timestamp("2026-01-01", tz="UTC")  # of a simulated log
MOST_CALLS = 50_000_000  # in one simulated log

Kind = TypeVar("Kind", ChoiceProblem, OutcomeProblem)
Seed = int | np.random.Generator


def draw_beliefs(n: int, kinds: int, rng: np.random.Generator) -> Floats:
    """(n, kinds) rows that sum to 1."""
    return rng.dirichlet(np.full(kinds, _CONCENTRATION), n)


def contexts(beliefs: Floats) -> Floats:
    """(n, kinds) a constant, then contrasts with unit variance under `draw_beliefs`."""
    kinds = beliefs.shape[1]
    contrasts = beliefs @ helmert(kinds).T * np.sqrt(kinds * (kinds * _CONCENTRATION + 1))
    return np.column_stack([np.ones(len(beliefs)), contrasts])


@dataclass(frozen=True, eq=False)
class Simulated(Generic[Kind]):
    problem: Kind  # its context is that of ``beliefs``
    truth: Truth
    beliefs: Floats  # (T, q) as logged
    true_beliefs: Floats  # (T, q) as acted on


def simulate_outcomes(
    scenario: Scenario, episodes: int, seed: Seed = 0
) -> Simulated[OutcomeProblem]:
    """Tools are called at random, and the reward sums the true ones' effects and normal noise."""
    rng = np.random.default_rng(seed)
    truth = draw_truth(scenario, rng)
    _require_room(episodes, scenario.call_chances.sum())
    used = _with_twins(_calls(scenario.call_chances, episodes, rng), scenario, truth, rng)
    true_beliefs, beliefs = _beliefs(scenario, episodes, rng)
    inside = used[:, truth.support].toarray()
    blocks = inside @ truth.blocks
    for pair, block in zip(truth.pairs, truth.pair_blocks, strict=True):
        blocks += np.outer(inside[:, np.searchsorted(truth.support, pair)].prod(axis=1), block)
    reward = (blocks * contexts(true_beliefs)).sum(axis=1)
    reward += scenario.noise * rng.standard_normal(episodes)
    return Simulated(OutcomeProblem(contexts(beliefs), used, reward), truth, beliefs, true_beliefs)


def simulate_choices(
    scenario: Scenario,
    steps: int,
    seed: Seed = 0,
    truth: Truth | None = None,
    *,
    size: int = 1,
    as_written: bool = False,
) -> Simulated[ChoiceProblem]:
    """Each step draws a set with a chance in proportion to exp of its tools' summed scores.

    The sets have ``size`` tools or, ``as_written``, any number up to that. A drawn truth's
    constants are raised by log(M / k), so that true tools hold their own in any catalog.
    Only the scenario's tools, active, width, effect, belief error and servers matter here.
    """
    rng = np.random.default_rng(seed)
    if not 1 <= size <= scenario.tools:
        raise SacError("In a simulation, size must be from 1 to the number of tools.")
    _require_room(steps, size)
    if truth is None:
        truth = draw_truth(replace(scenario, redundancy=0, pairs=0), rng)
        truth.blocks[:, 0] += np.log(scenario.tools / max(scenario.active, 1))
    true_beliefs, beliefs = _beliefs(scenario, steps, rng)
    used = draw_sets(contexts(true_beliefs) @ truth.blocks.T, truth, size, as_written, rng)
    problem = ChoiceProblem(contexts(beliefs), used, budget=size if as_written else None)
    return Simulated(problem, truth, beliefs, true_beliefs)


def draw_sets(
    scores: Floats, truth: Truth, size: int, as_written: bool, rng: np.random.Generator
) -> csr_array:
    """(T, M) exact draws, given (T, k) scores of the true tools; the others score 0."""
    (n, k), odds, rows = scores.shape, np.exp(scores), np.arange(len(scores))
    others = np.setdiff1d(np.arange(len(truth.servers)), truth.support)
    # sums[j, m] is the elementary symmetric polynomial e_m of the odds from true tool j onwards.
    sums = np.empty((k + 1, size + 1, n))
    sums[k] = comb(len(others), np.arange(size + 1))[:, None]
    for j in reversed(range(k)):
        sums[j] = sums[j + 1]
        sums[j, 1:] += odds[:, j] * sums[j + 1, :-1]
    left = np.full(n, size)
    if as_written:
        left = (sums[0].cumsum(axis=0) < rng.random(n) * sums[0].sum(axis=0)).sum(axis=0)
    taken = np.empty((n, k), dtype=bool)
    for j in range(k):
        taken[:, j] = rng.random(n) * sums[j, left, rows] >= sums[j + 1, left, rows]
        left = left - taken[:, j]
    row, true = np.nonzero(taken)
    filler_row, filler = _distinct(left, len(others), rng)
    tools = np.append(truth.support[true], others[filler])
    return indicator(np.append(row, filler_row), tools, (n, len(truth.servers)))


def _distinct(counts: Ints, among: int, rng: np.random.Generator) -> tuple[Ints, Ints]:
    """For each row, ``counts`` different numbers under ``among``, by Floyd's algorithm."""
    drawn = np.full((len(counts), counts.max()), -1)
    for place in range(drawn.shape[1]):
        top = among - counts + place
        pick = rng.integers(0, top + 1)
        pick = np.where((drawn == pick[:, None]).any(axis=1), top, pick)
        drawn[:, place] = np.where(place < counts, pick, -1)
    return np.nonzero(drawn >= 0)[0], drawn[drawn >= 0]


def _require_room(rows: int, calls_each: float) -> None:
    if not 1 <= rows * max(calls_each, 1) <= MOST_CALLS:
        raise SacError(
            f"A simulated log needs at least one episode and at most {MOST_CALLS:,} calls; "
            f"this one would have about {rows * calls_each:,.0f}. Lower the episodes or the tools."
        )


def _beliefs(scenario: Scenario, n: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
    true = draw_beliefs(n, scenario.width, rng)
    return true, mistaken(true, scenario.belief_error, wrong_kinds(true, rng))


def _calls(chances: Floats, n: int, rng: np.random.Generator) -> csr_array:
    """(n, M) independent calls, in time and memory that grow with their number."""
    if chances.mean() > 0.1:
        called = rng.random((n, len(chances)), dtype=np.float32) < chances.astype(np.float32)
        tools = np.broadcast_to(np.arange(len(chances), dtype=np.int32), called.shape)[called]
        starts = np.append(0, called.sum(axis=1).cumsum()).astype(np.int32)
        return csr_array((np.ones(len(tools)), tools, starts), shape=called.shape)
    # A Poisson count with this rate is above 0 with exactly the wanted chance.
    hits = rng.poisson(-n * np.log1p(-np.minimum(chances, 1 - 1e-9)))
    tools = np.repeat(np.arange(len(chances), dtype=np.int32), hits)
    return indicator(rng.integers(0, n, len(tools), dtype=np.int32), tools, (n, len(chances)))


def _with_twins(
    used: csr_array, scenario: Scenario, truth: Truth, rng: np.random.Generator
) -> csr_array:
    """In a share ``redundancy`` of the episodes, a twin is called just when its true tool is."""
    if not len(truth.twins):
        return used
    copied = rng.random((used.shape[0], len(truth.twins))) < scenario.redundancy
    change = csr_array((used[:, truth.support] - used[:, truth.twins]).multiply(copied))
    places = (row_of_entries(change), truth.twins[change.indices])
    return used + csr_array((change.data, places), shape=used.shape)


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
