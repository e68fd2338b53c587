"""The outcome model, its flags, and the conditions for trusting a selection."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from sac_analysis.cache import Step
from sac_analysis.diagnostics.conditions import on_log
from sac_analysis.diagnostics.conditions.on_log import (
    LogConditions,
    TuningFree,
    log_conditions,
    named,
    sqrt_lasso_selection,
)
from sac_analysis.diagnostics.runs.flags import Flags, flag_tools
from sac_analysis.diagnostics.runs.suspects import (
    Robustness,
    Suspects,
    find_suspects,
    robustness,
    without_suspects,
)
from sac_analysis.errors import SacError
from sac_analysis.features.outcome import OutcomeDesign, Prices, outcome_design
from sac_analysis.features.usage import Usage
from sac_analysis.selection.keep import matching
from sac_analysis.selection.noise import Noise, choice_noise
from sac_analysis.selection.outcome import OutcomeModel, fit_outcome
from sac_analysis.study.core import Core, Sections


class ConditionSteps(Core):
    @property
    def prices(self) -> Prices:
        s = self.settings
        return Prices(s.success_value, s.call_price, s.second_price)

    @property
    def suspects(self) -> Step[Suspects]:
        return self.step(find_suspects, self.usage, self.settings.seed)

    @property
    def trusted_usage(self) -> Step[Usage]:
        """The episodes whose outcomes are used: all, or with ``robust`` all but the suspects."""
        if not self.settings.robust:
            return self.usage
        return self.usage.then(without_suspects, self.suspects)

    @property
    def outcome_design(self) -> Step[OutcomeDesign]:
        return self.trusted_usage.then(outcome_design, self.prices, self.settings.seed)

    @property
    def outcome(self) -> Step[OutcomeModel]:
        """Which tools go with success or failure."""
        return self.step(fit_outcome, self.outcome_design, self.settings.seed)

    @property
    def choice_noise(self) -> Step[Noise]:
        """The choice model's theoretical λ."""
        return self.step(choice_noise, self.design, self.sweep, self.settings.seed)

    @property
    def flags(self) -> Step[Flags]:
        """Tools that go with a worse outcome, or often return errors."""
        return self.step(flag_tools, self.usage, self.trusted_usage, self.settings.seed)

    @property
    def tuning_free(self) -> Step[TuningFree]:
        """The outcome model's selection at a λ that needs no noise level."""
        return self.step(
            sqrt_lasso_selection, self.outcome_design, self.outcome, self.settings.seed
        )

    @property
    def robust(self) -> Step[Robustness]:
        """The suspect episodes, and what changes without them."""
        return self.step(robustness, self.usage, self.suspects, self.settings.seed)

    @property
    def choice_conditions(self) -> Step[on_log.Checked]:
        inputs = (self.design, self.sweep, self.keep, self.choice_noise)
        return self.step(on_log.check_keep, *inputs, self.settings.seed)

    @property
    def outcome_conditions(self) -> Step[on_log.Checked]:
        return self.step(
            on_log.check_outcome, self.outcome_design, self.outcome, self.settings.seed
        )

    @property
    def _along_choice(self) -> Step[list[on_log.Point]]:
        return self.step(on_log.along_choice_path, self.design, self.sweep, self.settings.seed)

    @property
    def _along_outcome(self) -> Step[list[on_log.Point]]:
        inputs = (self.outcome_design, self.outcome, self.outcome_conditions)
        return self.step(on_log.along_outcome_path, *inputs)

    @property
    def conditions(self) -> Step[LogConditions]:
        """Curvature, incoherence and beta-min for both models, with their supporting checks."""
        models = (self.choice_conditions, self.outcome_conditions)
        paths = (self._along_choice.optional, self._along_outcome.optional)
        return self.step(log_conditions, self.usage, *models, *paths, save=False, tolerant=True)

    def witness(self, tools: str | Sequence[str], model: str = "choice") -> dict[str, Any]:
        """Whether the "choice" or the "outcome" model selects exactly these ids, names or globs."""
        usage, seed = self.usage(), self.settings.seed
        chosen = matching(usage, [tools] if isinstance(tools, str) else tools)
        if not len(chosen) or model not in ("choice", "outcome"):
            raise SacError('Name one or more tools, and the model "choice" or "outcome".')
        if model == "outcome":
            found = on_log.witness_of_outcome(self.outcome_design(), self.outcome(), chosen, seed)
        else:
            found = on_log.witness_of_keep(self.design(), self.sweep(), self.keep(), chosen, seed)
        return dict(named(found, usage.ids))

    def conditions_sections(self) -> Sections:
        from sac_analysis.report.pages.conditions import (
            keep_section,
            outcome_section,
            suspects_section,
        )

        keep = (self.choice_conditions, self._along_choice)
        outcome = (self.outcome_conditions, self._along_outcome, self.tuning_free)
        return {
            "Conditions: the keep list": self.usage.then(keep_section, *keep),
            "Conditions: tools and outcomes": self.outcome_design.then(outcome_section, *outcome),
            "Suspect episodes": self.robust.then(suspects_section, self.settings.robust),
        }
