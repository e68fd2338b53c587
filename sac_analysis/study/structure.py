"""Servers and pairs, and the Lab's settings for a log like this one."""

from __future__ import annotations

from typing import TYPE_CHECKING

from sac_analysis.cache import Step
from sac_analysis.diagnostics.structure import (
    Grouping,
    ServerOutcomes,
    ServerRanking,
    Structure,
    Synergies,
    find_synergies,
    group_tools,
    rank_servers,
    server_outcomes,
    sweep_servers,
)
from sac_analysis.study.core import Sections
from sac_analysis.study.evidence import EvidenceSteps

if TYPE_CHECKING:  # the Lab is slow to import, and no verdict needs it
    from sac_analysis.simulate.lab.recovery import Experiment
    from sac_analysis.simulate.scenario import Scenario
    from sac_analysis.study.lab import Lab


class StructureSteps(EvidenceSteps):
    @property
    def _grouping(self) -> Step[Grouping]:
        return self.usage.then(group_tools)

    @property
    def servers(self) -> Step[ServerRanking]:
        """Which whole servers the agent needs."""
        groups, s = self._grouping, self.settings
        sweep = self.step(sweep_servers, self.design, groups, self.sweep, s.seed)
        return self.step(rank_servers, self.usage, groups, sweep, s.coverage)

    @property
    def server_outcomes(self) -> Step[ServerOutcomes]:
        """Which servers go with success or failure."""
        return self.step(server_outcomes, self.outcome_design, self._grouping, self.settings.seed)

    @property
    def pairs(self) -> Step[Synergies]:
        """Which tools pay off together."""
        return self.step(find_synergies, self.outcome_design, self.settings.seed)

    @property
    def structure(self) -> Step[Structure]:
        parts = (self.server_outcomes.optional, self.pairs.optional)
        return self.servers.optional.then(Structure, *parts)

    def structure_sections(self) -> Sections:
        from sac_analysis.report.pages.structure import pairs_section, servers_section

        servers, pairs = (self.servers, self.server_outcomes), (self.pairs, self.substitutes)
        return {
            "Servers": self.step(servers_section, *servers, save=False, tolerant=True),
            "Pairs": self.step(pairs_section, *pairs, save=False, tolerant=True),
        }

    @property
    def like_my_log(self) -> Step[Scenario]:
        """A simulated catalog with this log's tools, call frequencies and noise."""
        from sac_analysis.simulate.lab.needs import scenario_like

        return self.usage.then(scenario_like)

    def lab(self, experiment: Experiment) -> Lab:
        """The Lab, with its results kept beside this study's."""
        from sac_analysis.study.lab import Lab

        return Lab(experiment, self.settings.seed, results=self._results)
