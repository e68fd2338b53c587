"""A log as choice problems: one for the whole, and one for any subset of its episodes."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array, vstack

from sac_analysis.arrays import Bools, Floats, Ints
from sac_analysis.errors import Lacks, SacError
from sac_analysis.features.contexts import ContextSource, context_source
from sac_analysis.features.incidence import indicator, row_of_entries
from sac_analysis.features.problems import ChoiceProblem
from sac_analysis.features.steps import Steps, build_steps, combined, row_hashes
from sac_analysis.features.usage import Usage
from sac_analysis.words import count, hint

# Past any of these, a fit with contexts would keep a person waiting, and for a fixed list it
# orders the tools much as q = 1 does.
MOST_CALLED_TOOLS = 2_000
MOST_CONTEXTS = 20_000
MOST_CELLS = 400_000  # distinct contexts × called tools on offer


@dataclass(frozen=True, eq=False)
class ChoiceDesign:
    usage: Usage
    steps: Steps
    fitted: Bools  # (E,) the episodes that the model learns from
    emphasis: Floats  # (E,) advantage weights, else 1
    offers: csr_array | None  # as in ``usage``, widened by what each episode called
    offer: Ints  # (E,)
    source: ContextSource | None  # None where the log is too large, and q is 1
    budget: int | None

    def contexts(self, train: Bools | None = None) -> Floats:
        """(E, q) every episode's context, learnt from ``train`` (default: all)."""
        if self.source is None:
            return np.ones((self.usage.n_episodes, 1))
        return self.source.fit(self.fitted if train is None else self.fitted & train)

    def rows(self, episodes: Bools | None = None) -> Ints:
        """The rows of ``steps`` that make up ``problem(episodes)``, in its order."""
        chosen = self.fitted if episodes is None else self.fitted & episodes
        return np.flatnonzero(chosen[self.steps.episode])

    def problem(
        self,
        episodes: Bools | None = None,
        contexts: Floats | None = None,
        train: Bools | None = None,
    ) -> ChoiceProblem:
        """The fitted ones among ``episodes`` (default: all) as a problem.

        To score held-out episodes, pass the training split's ``contexts`` and ``train``, so that
        the features and the reference tools are those of the fit.
        """
        chosen = self.fitted if episodes is None else self.fitted & episodes
        train = chosen if train is None else train
        contexts = self.contexts(train) if contexts is None else contexts
        rows = self.rows(chosen)
        episode = self.steps.episode[rows]
        weights = (self.usage.weights(chosen) * self.emphasis)[episode] * self.steps.count[rows]
        return ChoiceProblem(
            context=np.hstack([contexts[episode], self.steps.history[rows]]),
            used=self.steps.used[rows],
            weights=weights,
            offers=self.offers,
            offer=None if self.offers is None else self.offer[episode],
            references=self._references(self.fitted & train),
            budget=self.budget,
            tasks=self.usage.cluster[episode],
        )

    def _references(self, train: Bools) -> int | Ints:
        """The number of reference tools that makes three quarters of each offer never called.

        Softmax ignores a common shift. Without them a zero score would mean "like the median tool";
        with them it means "like a tool that is never called".
        """
        called = train @ self.usage.used > 0
        if self.offers is None:
            return max(0, 4 * int(called.sum()) - len(called))
        wanted = 4 * (self.offers @ called.astype(float)) - np.diff(self.offers.indptr)
        return np.maximum(wanted, 0).astype(np.int64)


def choice_design(
    usage: Usage,
    rows: str = "good",
    beta: float = 1.0,
    history: bool = False,
    budget: int | None = None,
) -> ChoiceDesign:
    """What the choice model is fitted on.

    Args:
        usage: The episodes and their calls.
        rows: Learn from the "good" episodes, "all" of them, or all weighted by "advantage".
        beta: The temperature of the advantage weights, exp(advantage / beta).
        history: Add the previous step's tools, and whether it failed, to the context.
        budget: See `ChoiceProblem`.
    """
    require_evidence(usage)
    fitted = usage.scored if rows == "good" else usage.counted
    offers, offer = _widened_offers(usage)
    small = _is_small(usage, offers, offer, history)
    steps = build_steps(usage, history and small)
    if budget is not None and (largest := round(steps.used.sum(axis=1).max())) > budget:
        raise SacError(f"One step calls {largest} tools. Raise the budget of tools a step to that.")
    emphasis = _advantages(usage, beta) if rows == "advantage" else np.ones(usage.n_episodes)
    source = context_source(usage.log) if small else None
    return ChoiceDesign(usage, steps, fitted, emphasis, offers, offer, source, budget)


def require_calls(usage: Usage) -> None:
    if not len(usage.log.calls):
        raise Lacks("No episode called a tool, so the log cannot say which tools matter.")
    if not usage.counted.any():
        raise Lacks(
            f"None of the log's {count(len(usage.log.calls), 'call')} names a tool in the "
            "catalog. Check that the catalog belongs to this agent, and that servers are spelt "
            "the same way in both."
        )


def require_evidence(usage: Usage) -> None:
    require_calls(usage)
    if not usage.scored.any():
        raise Lacks(
            "No episode that called a tool succeeded, so the log cannot say which tools good runs "
            f"need. {usage.success_rule} Add successful runs, or lower that level."
            + hint("--success-at")
        )


def _is_small(usage: Usage, offers: csr_array | None, offer: Ints, history: bool) -> bool:
    called = usage.called.astype(float)
    if called.sum() > MOST_CALLED_TOOLS or usage.n_tasks > MOST_CONTEXTS:
        return False
    on_offer = called.sum() if offers is None else (offers @ called)[offer].mean()
    if history:
        contexts = len(usage.log.calls)
    elif usage.log.numbers.shape[1]:
        contexts = usage.n_episodes
    else:
        contexts = usage.log.episodes["task_text"].nunique()
    return bool(contexts * on_offer <= MOST_CELLS * (10 if history else 1))


def _advantages(usage: Usage, beta: float) -> Floats:
    """exp(A / beta), with A the reward over its mean in standard deviations, capped at 20."""
    known = usage.reward[usage.has_outcome]
    if not len(known) or not known.std():
        return np.ones(usage.n_episodes)
    advantage = np.nan_to_num((usage.reward - known.mean()) / known.std())
    return np.exp(np.clip(advantage / beta, -20, np.log(20)))


def _widened_offers(usage: Usage) -> tuple[csr_array | None, Ints]:
    """The offers, with a wider one for each episode that called a tool outside its own."""
    if usage.offers is None:
        return None, usage.offer
    episode, tool = row_of_entries(usage.used), usage.used.indices
    outside = usage.offers[usage.offer[episode], tool] == 0
    widened = np.unique(episode[outside])
    extra = indicator(episode[outside], tool[outside], usage.used.shape)[widened]
    _, first, kind = np.unique(
        combined(row_hashes(extra), usage.offer[widened]), return_index=True, return_inverse=True
    )
    offer = usage.offer.copy()
    offer[widened] = usage.offers.shape[0] + kind
    wider = usage.offers[usage.offer[widened[first]]] + extra[first]
    return csr_array(vstack([usage.offers, wider])), offer
