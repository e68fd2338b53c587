"""The choice model on which belief error is tried: the study's own, or one on a sample."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from sac_analysis.diagnostics.states import States, find_states
from sac_analysis.errors import Lacks
from sac_analysis.features.choice import ChoiceDesign, choice_design
from sac_analysis.features.usage import Usage, build_usage
from sac_analysis.selection.half_samples import HalfSamples, half_samples
from sac_analysis.selection.held_out_loss import HeldOutLoss, held_out_loss
from sac_analysis.selection.keep import KeepSet, choose_keep
from sac_analysis.selection.sweep import Sweep, sweep_choice

MOST_EPISODES = 50_000
SAMPLE_EPISODES, SAMPLE_TOOLS = 2_000, 100
SAMPLE_PAIRS = 10


@dataclass(frozen=True, eq=False)
class BeliefModel:
    design: ChoiceDesign
    sweep: Sweep
    policy: int  # on the path: the λ that predicts held-out calls best
    sampled: bool


def sample_design(design: ChoiceDesign, seed: int) -> ChoiceDesign | None:
    """A large log is slow to refit and its model may ignore requests, so a sample stands in."""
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
    log = usage.log.take(chosen)
    kept = log.calls[log.calls["tool"].isin(tools)].reset_index(drop=True)
    log = replace(
        log,
        tools=log.tools.iloc[tools].reset_index(drop=True),
        calls=kept.assign(tool=np.searchsorted(tools, kept["tool"])),
        offers=None if log.offers is None else csr_array(log.offers[:, tools]),
    )
    return build_usage(log, usage.success_at)
