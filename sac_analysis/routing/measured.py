"""What a router did on tasks that it had not seen."""

from dataclasses import dataclass
from typing import Literal

from sac_analysis.words import count, percent

Obstacle = Literal["few_tasks", "max_tools"]


@dataclass(frozen=True)
class Measured:
    target: float
    coverage: float  # estimated share of new good episodes shown every tool that they call
    low: float  # its 95% interval
    high: float
    tools_shown: float  # mean for a request
    tasks: int  # behind these figures
    obstacle: Obstacle | None  # why the target is out of reach, if it is

    @property
    def in_reach(self) -> bool:
        return self.obstacle is None

    @property
    def caveat(self) -> str:
        out_of_reach = f"The {percent(self.target)} target is out of reach"
        if self.obstacle == "max_tools":
            return f"{out_of_reach} with so few tools. Raise the limit, or lower the target."
        if self.obstacle == "few_tasks":
            return (
                f"{out_of_reach}: {count(self.tasks, 'task')} cannot vouch for it. Log more tasks, "
                "or lower the target."
            )
        return ""
