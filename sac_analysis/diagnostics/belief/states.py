"""Kinds of task (the hidden states), and how a wrong belief about the kind moves a context.

The end of the file picks the model that is perturbed: the log's own, or one fitted to a sample.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from sac_analysis.arrays import Floats, Ints
from sac_analysis.errors import Lacks
from sac_analysis.features.choice import ChoiceDesign, choice_design
from sac_analysis.features.contexts import normalised
from sac_analysis.features.usage import Usage
from sac_analysis.selection.half_samples import HalfSamples, half_samples
from sac_analysis.selection.keep import KeepSet, choose_keep
from sac_analysis.selection.profile import HeldOutLoss, held_out_loss
from sac_analysis.selection.sweep import Sweep, sweep_choice
from sac_analysis.solver.fit import Fit
from sac_analysis.words import code

DIRECTIONS = ("random", "similar", "worst")
CLUSTERS, MOST_CLUSTERED = 8, 2_000
MOST_STATES = 50  # a label's rarer values share one state

MOST_EPISODES = 50_000
SAMPLE_EPISODES, SAMPLE_TOOLS = 2_000, 100
SAMPLE_PAIRS = 10


@dataclass(frozen=True, eq=False)
class States:
    source: Literal["beliefs", "label", "clusters"]
    label: str  # the label's name, if that is the source
    names: tuple[str, ...]
    beliefs: Floats  # (E, states) rows that sum to 1
    random: Ints  # (E,) another state, drawn once for each episode

    @property
    def own(self) -> Ints:
        """(E,) the likeliest state."""
        return self.beliefs.argmax(axis=1)


def find_states(design: ChoiceDesign, label: str | None, seed: int) -> States:
    """From the label if one is given, else ``belief_*`` columns that vary, else clusters."""
    log, rng = design.usage.log, np.random.default_rng(seed)
    logged = log.numbers.filter(regex="^belief_")
    source: Literal["beliefs", "label", "clusters"]
    if label:
        source, (names, beliefs) = "label", _from_label(log.label(label))
    elif logged.shape[1] > 1 and np.ptp(normalised(logged.to_numpy(float)), axis=0).max() > 1e-6:
        source, names = "beliefs", [name.removeprefix("belief_") for name in logged]
        beliefs = normalised(logged.to_numpy(dtype=float))
    else:
        source, (names, beliefs) = "clusters", _from_clusters(design, rng)
    present = beliefs.sum(axis=0) > 0
    if present.sum() < 2:
        raise Lacks(
            f"Every episode has the same {code(label or 'kind of task')}, so there is nothing to "
            "mistake it for. Choose a label with several values."
        )
    beliefs = beliefs[:, present]
    random = wrong_kinds(beliefs, rng)
    return States(source, label or "", tuple(np.array(names, object)[present]), beliefs, random)


def wrong_kinds(beliefs: Floats, rng: np.random.Generator) -> Ints:
    """(n,) a random kind other than the likeliest."""
    n, kinds = beliefs.shape
    return (beliefs.argmax(axis=1) + rng.integers(1, max(kinds, 2), n)) % kinds


def mistaken(beliefs: Floats, error: float, towards: Ints) -> Floats:
    """Each belief moved by ``error`` in ℓ₁ towards certainty of a state, or all the way there."""
    move = np.eye(beliefs.shape[1])[towards] - beliefs
    distance = np.maximum(abs(move).sum(axis=1, keepdims=True), 1e-300)
    return beliefs + move * np.minimum(error / distance, 1)


class Misreading:
    """The contexts of some episodes under a belief error, for one fit and its features."""

    def __init__(
        self, design: ChoiceDesign, states: States, contexts: Floats, fit: Fit, episodes: Ints
    ) -> None:
        self._contexts, self._beliefs = contexts[episodes], states.beliefs[episodes]
        self._means = _context_if_certain(states.beliefs, contexts)
        own = states.own[episodes]
        apart = _distances(self._means, self._means)
        np.fill_diagonal(apart, np.inf)
        # Beliefs alone put all states equally far apart, and rounding must not choose among them.
        nearest = (apart <= apart.min(axis=1, keepdims=True) * (1 + 1e-6)).argmax(axis=1)
        blocks = fit.blocks[:, : contexts.shape[1]]
        scores = design.usage.used[episodes][:, fit.support] @ blocks @ self._means.T
        scores[np.arange(len(own)), own] = np.inf
        targets = (states.random[episodes], nearest[own], scores.argmin(axis=1))
        self.towards = dict(zip(DIRECTIONS, targets, strict=True))

    def contexts(self, direction: str, error: float) -> Floats:
        wrong = mistaken(self._beliefs, error, self.towards[direction])
        return self._contexts + (wrong - self._beliefs) @ self._means


def _context_if_certain(beliefs: Floats, contexts: Floats) -> Floats:
    """(states, q) the context expected under certainty of each state, less the mean context.

    This is the regression of contexts on beliefs, which for certain beliefs is each state's mean.
    A belief-weighted mean would pull the states together the less sure the agent is.
    """
    return np.linalg.lstsq(beliefs - beliefs.mean(axis=0), contexts, rcond=1e-4)[0]


def _distances(points: Floats, centres: Floats) -> Floats:
    """(points, centres) squared."""
    return np.column_stack([((points - centre) ** 2).sum(axis=1) for centre in centres])


def _from_label(values: pd.Series) -> tuple[list[str], Floats]:
    values = values.astype(str)
    common = values.value_counts().sort_index().nlargest(MOST_STATES).index
    state = common.get_indexer(values)  # -1, and so the last column, for the rest
    return [*(name or "(none)" for name in common), "(other)"], np.eye(len(common) + 1)[state]


def _from_clusters(design: ChoiceDesign, rng: np.random.Generator) -> tuple[list[str], Floats]:
    """Ward's clusters, named for the tool most typical of their good runs, to quote no request."""
    from scipy.cluster.hierarchy import fcluster, linkage  # slow to import, and seldom needed

    usage, contexts = design.usage, design.contexts()
    points = rng.permutation(np.unique(contexts[design.fitted], axis=0))[:MOST_CLUSTERED]
    wanted = int(np.clip(len(points) // 5, 2, CLUSTERS))
    cluster = fcluster(linkage(points, "ward"), wanted, "maxclust")
    centres = np.array([points[cluster == each].mean(axis=0) for each in np.unique(cluster)])
    beliefs = np.eye(len(centres))[_distances(contexts, centres).argmin(axis=1)]
    member = beliefs.T * usage.weights(usage.scored)
    use = member @ usage.used / np.maximum(member.sum(axis=1, keepdims=True), 1e-9)
    typical = np.where(use > 0, use - use.mean(axis=0), -np.inf).argmax(axis=1)
    marks = np.where(use.any(axis=1), usage.tools["name"].to_numpy()[typical], "no good run")
    return [f"{number}: {mark}" for number, mark in enumerate(marks, 1)], beliefs


@dataclass(frozen=True, eq=False)
class BeliefModel:
    design: ChoiceDesign
    sweep: Sweep
    policy: int  # on the path: the λ that predicts held-out calls best
    sampled: bool


def sample_design(design: ChoiceDesign, seed: int) -> ChoiceDesign | None:
    """A sample to stand in for a large log, or None where the log is small enough to refit.

    A large log's own model may also have no context, and so nothing to misread.
    """
    small = design.source is not None and design.usage.n_episodes <= MOST_EPISODES
    sample = None if small else choice_design(_busiest_part(design.usage, seed))
    if (sample or design).contexts().shape[1] == 1:
        raise Lacks(
            "The log says nothing that tells one request from another: it has no varying "
            "`task_text`, `x_*` or `belief_*` column. With one, this shows how far the agent can "
            "misread a task before it is shown the wrong tools."
        )
    return sample


def fit_sample(sample: ChoiceDesign | None, seed: int) -> tuple[Sweep, HeldOutLoss] | None:
    if sample is None:
        return None
    sweep = sweep_choice(sample, seed)
    return sweep, held_out_loss(sample, sweep, seed)


def belief_model(
    sample: ChoiceDesign | None,
    fitted: tuple[Sweep, HeldOutLoss] | None,
    design: ChoiceDesign,
    sweep: Sweep,
    loss: HeldOutLoss,
) -> BeliefModel:
    if sample and fitted:
        return BeliefModel(sample, fitted[0], fitted[1].best, sampled=True)
    return BeliefModel(design, sweep, loss.best, sampled=False)


def model_states(model: BeliefModel, label: str | None, seed: int) -> States:
    return find_states(model.design, label, seed)


def model_keep(model: BeliefModel, keep: KeepSet) -> KeepSet:
    return choose_keep(model.design.usage, model.sweep, keep.target) if model.sampled else keep


def model_halves(model: BeliefModel, halved: HalfSamples, seed: int) -> HalfSamples:
    return half_samples(model.design, model.sweep, seed, SAMPLE_PAIRS) if model.sampled else halved


def _busiest_part(usage: Usage, seed: int) -> Usage:
    """Some episodes, as if the catalog held only the most called tools."""
    calls = usage.scored @ usage.used
    tools = np.sort(np.argsort(-calls, kind="stable")[:SAMPLE_TOOLS])
    eligible = np.flatnonzero(usage.used[:, tools].sum(axis=1))
    chosen = np.zeros(usage.n_episodes, dtype=bool)
    chosen[np.random.default_rng(seed).permutation(eligible)[:SAMPLE_EPISODES]] = True
    sample = usage.take(chosen)
    log = sample.log
    kept = log.calls[log.calls["tool"].isin(tools)].reset_index(drop=True)
    log = replace(
        log,
        tools=log.tools.iloc[tools].reset_index(drop=True),
        calls=kept.assign(tool=np.searchsorted(tools, kept["tool"])),
        offers=None if log.offers is None else csr_array(log.offers[:, tools]),
    )
    return replace(sample, log=log, used=csr_array(sample.used[:, tools]))
