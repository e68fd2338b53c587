"""The outcome model, its flags, and the conditions for trusting a selection."""

from __future__ import annotations

from sac_analysis.diagnostics.flags import Flags, flag_tools
from sac_analysis.features.outcome import OutcomeDesign, Prices, outcome_design
from sac_analysis.results import Step
from sac_analysis.selection.noise import Noise, choice_noise
from sac_analysis.selection.outcome import OutcomeModel, fit_outcome
from sac_analysis.study.core import Core


class ConditionSteps(Core):
    @property
    def prices(self) -> Prices:
        s = self.settings
        return Prices(s.success_value, s.call_price, s.second_price)

    @property
    def outcome_design(self) -> Step[OutcomeDesign]:
        return self.usage.then(outcome_design, self.prices, self.settings.seed)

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
        return self.step(flag_tools, self.usage, self.usage, self.settings.seed)
