"""Stability, value and belief error."""

from __future__ import annotations

from sac_analysis.cache import Step
from sac_analysis.diagnostics.belief.routing import Routing, misread_routing
from sac_analysis.diagnostics.belief.sensitivity import (
    Belief,
    BeliefBound,
    Flips,
    GradientShift,
    belief_bound,
    flips,
    gradient_shift,
    measured_error,
    misread_orders,
)
from sac_analysis.diagnostics.belief.states import (
    BeliefModel,
    States,
    belief_model,
    fit_sample,
    model_halves,
    model_keep,
    model_states,
    sample_design,
)
from sac_analysis.diagnostics.runs.repeatability import Repeatability, agent_repeatability
from sac_analysis.diagnostics.runs.substitutes import Substitutes, find_substitutes
from sac_analysis.diagnostics.stability import (
    LearningCurve,
    Stability,
    learning_curve,
    selection_stability,
)
from sac_analysis.diagnostics.value.gap import (
    Utility,
    Value,
    ValueBound,
    net_utility,
    policy_gradients,
    value_bound,
)
from sac_analysis.diagnostics.value.replay import Replay, replay_cuts
from sac_analysis.selection.half_samples import HalfSamples, half_samples, smaller_samples
from sac_analysis.selection.keep import KeepSet
from sac_analysis.study.conditions import ConditionSteps
from sac_analysis.study.core import Sections


class EvidenceSteps(ConditionSteps):
    """No step that refits takes the keep list or a price, so changing those refits nothing."""

    @property
    def repeatability(self) -> Step[Repeatability]:
        """Whether the agent does the same thing when it gets the same task."""
        return self.step(agent_repeatability, self.usage, self.settings.seed)

    @property
    def half_samples(self) -> Step[HalfSamples]:
        """The order of entry on halves of the tasks."""
        return self.step(half_samples, self.design, self.sweep, self.settings.seed)

    @property
    def stability(self) -> Step[Stability]:
        """Whether other tasks of the same kind would give the same keep list."""
        return self.usage.then(selection_stability, self.half_samples, self.keep)

    @property
    def learning_curve(self) -> Step[LearningCurve]:
        """What more tasks would add."""
        halved, seed = self.half_samples, self.settings.seed
        samples = self.step(smaller_samples, self.design, self.sweep, halved, seed)
        return samples.then(learning_curve, halved, self.usage, self.sweep, self.keep)

    @property
    def substitutes(self) -> Step[Substitutes]:
        """Pairs of tools that stand in for each other."""
        return self.step(find_substitutes, self.usage, self.half_samples.optional)

    def stability_sections(self) -> Sections:
        from sac_analysis.report.pages.runs import repeatability_section
        from sac_analysis.report.pages.stability import (
            learning_section,
            selection_section,
            substitutes_section,
        )

        selection = (self.sweep, self.half_samples, self.keep, self.stability)
        return {
            "Does the agent repeat itself?": self.data.then(
                repeatability_section, self.repeatability
            ),
            "Would other tasks give the same list?": self.usage.then(selection_section, *selection),
            "Which tools stand in for each other?": self.substitutes.then(substitutes_section),
            "What would more logs add?": self.learning_curve.then(learning_section),
        }

    @property
    def replay(self) -> Step[Replay]:
        """What each length of list would have lost and saved, on held-out tasks."""
        return self.step(replay_cuts, self.usage, self.sweep, self.keep, self.settings.seed)

    @property
    def utility(self) -> Step[Utility]:
        """The replay at the user's prices."""
        return self.replay.then(net_utility, self.prices, self.settings.token_price)

    @property
    def value(self) -> Step[Value]:
        """What pruning costs."""
        return self.replay.then(Value, self.utility, self._value_bound)

    def value_sections(self) -> Sections:
        from sac_analysis.report.pages.value import bound_section, cut_section, utility_section

        return {
            "The cost of the cut": self.replay.then(cut_section),
            "At your prices": self.replay.then(utility_section, self.utility),
            "Beside the theory": self.replay.then(bound_section, self._value_bound),
        }

    @property
    def _value_bound(self) -> Step[ValueBound]:
        fitted = (self.design, self.sweep)
        gradients = self.step(policy_gradients, *fitted, self.settings.seed)
        inputs = (self.keep, self.held_out_loss, gradients, self.choice_conditions)
        return self.step(value_bound, *fitted, *inputs)

    @property
    def belief(self) -> Step[Belief]:
        """What happens when the agent misreads the kind of task."""
        swept = (self._routing.optional, self._flips.optional, self._shift, self._belief_bound)
        return self._states.then(Belief, *swept, self.usage.then(measured_error))

    def belief_sections(self) -> Sections:
        from sac_analysis.report.pages.belief import (
            flips_section,
            routing_section,
            theory_section,
        )

        routing, measured = self._routing, self.usage.then(measured_error)
        return {
            "When routing breaks": self._model.then(
                routing_section, self._states, routing, measured
            ),
            "Whether the keep list changes": self._flips.then(flips_section),
            "Beside the theory": routing.optional.then(
                theory_section, self._shift, self._belief_bound
            ),
        }

    @property
    def _model(self) -> Step[BeliefModel]:
        sample = self.design.then(sample_design, self.settings.seed)
        fitted = self.step(fit_sample, sample, self.settings.seed)
        return sample.then(belief_model, fitted, self.design, self.sweep, self.held_out_loss)

    @property
    def _model_keep(self) -> Step[KeepSet]:
        return self._model.then(model_keep, self.keep)

    @property
    def _states(self) -> Step[States]:
        return self._model.then(model_states, self.settings.states, self.settings.seed)

    @property
    def _routing(self) -> Step[Routing]:
        return self.step(misread_routing, self._model, self._states, self.settings.seed)

    @property
    def _flips(self) -> Step[Flips]:
        model, seed = self._model, self.settings.seed
        orders = self.step(misread_orders, model, self._states, seed)
        halved = self.step(model_halves, model, self.half_samples, seed)
        return model.then(flips, orders, halved, self._model_keep)

    @property
    def _shift(self) -> Step[GradientShift]:
        return self.step(gradient_shift, self._model, self._states, self._model_keep)

    @property
    def _belief_bound(self) -> Step[BeliefBound | None]:
        inputs = (self.settings.gamma, self.settings.transition_lipschitz)
        return self.usage.then(
            belief_bound, self._model, self._states, self._value_bound.optional, *inputs
        )
