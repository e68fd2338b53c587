"""The Lab's experiments, each computed once, on demand. They need no log."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field

from sac_analysis.cache import Results, Scope, depend_on, stored
from sac_analysis.errors import SacError
from sac_analysis.logs.store.datasets import Imported, import_dataset
from sac_analysis.simulate.agents import catalog, traces
from sac_analysis.simulate.lab.bounds import Bounds, World, check_bounds
from sac_analysis.simulate.lab.growth import Growth, grow_catalog
from sac_analysis.simulate.lab.needs import Need, episodes_needed
from sac_analysis.simulate.lab.recovery import Experiment

RUNS = 12
MOST_SAVED_CALLS = 2_000_000


@dataclass(frozen=True)
class Lab:
    """``experiment`` shapes `need` and `save`. The tests of the theory have fixed settings."""

    experiment: Experiment
    seed: int = 0
    runs: int = RUNS  # behind each point of a chart
    results: Results = field(default_factory=Results)

    @stored
    def need(self) -> Need:
        """How many episodes it takes to find exactly the tools that matter."""
        depend_on(["experiment"])
        return episodes_needed(self.experiment, self.runs, self.seed)

    @stored
    def growth(self) -> Growth:
        """Recovery and error as the catalog grows."""
        return grow_catalog(self.runs, self.seed)

    @stored
    def bounds(self) -> Bounds:
        """Both sides of the theory's bounds, in a partly observed world."""
        return check_bounds(World(), self.runs, self.seed)

    @property
    def most_saved(self) -> int:
        """The most episodes that `save` takes."""
        return max(int(MOST_SAVED_CALLS / max(self.experiment.calls, 10)), 1)

    def save(self, episodes: int) -> Imported:
        """One simulated log as a dataset. Its name says that it is generated, and from what."""
        if episodes > self.most_saved:
            raise SacError(f"With these settings, save at most {self.most_saved:,} episodes.")
        drawn = self.experiment.draw(episodes, self.seed)
        digest = hashlib.sha256(repr((self.experiment, episodes, self.seed)).encode()).hexdigest()
        name = f"generated-{drawn.problem.n_tools}-tools-{digest[:8]}"
        return import_dataset(traces(drawn), name, catalog=catalog(drawn.truth))

    def _scope(self) -> Scope:
        return Scope(
            self.results, f"{self.runs} runs, seed {self.seed}", {"experiment": self.experiment}
        )
