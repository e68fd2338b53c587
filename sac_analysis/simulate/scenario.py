"""What a simulated catalog is like, and the truth drawn for it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sac_analysis.arrays import Floats, Ints
from sac_analysis.errors import SacError

MOST_TOOLS = 1_000_000


@dataclass(frozen=True)
class Scenario:
    """Without ``calls`` or ``frequencies``, each tool is called in half of the episodes."""

    tools: int = 256  # M
    active: int = 5  # k, the tools that matter
    width: int = 1  # q: a constant, then q − 1 contrasts of a belief over q kinds of task
    effect: float = 1.0  # the length of each true block
    noise: float = 0.5  # the standard deviation of the reward around its true mean
    calls: float | None = None  # tools an episode, on average, all equally likely
    frequencies: tuple[float, ...] | None = None  # (M,) the share of episodes that call each tool
    rarest: float = 0.0  # no true tool is called in a smaller share of the episodes
    redundancy: float = 0.0  # the correlation between the calls of a true tool and of its twin
    belief_error: float = 0.0  # ‖b̂ − b‖₁ between the logged belief and the one that was acted on
    server_size: int = 8
    active_servers: int | None = None  # the true tools fill this many servers evenly
    pairs: int = 0  # disjoint pairs of true tools that earn one more block when called together

    def __post_init__(self) -> None:
        packed = self.active_servers
        rules = {
            f"tools must be from 2 to {MOST_TOOLS:,}": 2 <= self.tools <= MOST_TOOLS,
            "active must be from 0 to half of the tools": 0 <= 2 * self.active <= self.tools,
            "width and server_size must be at least 1": min(self.width, self.server_size) >= 1,
            "effect must be from 1e-100 to 1e100": 1e-100 <= self.effect <= 1e100,
            "noise must be from 0 to 1e9 times the effect": 0 <= self.noise <= 1e9 * self.effect,
            "calls must be above 0 and under the number of tools": (
                self.calls is None or 0 < self.calls < self.tools
            ),
            "frequencies must hold a share from 0 to 1 for each tool": self.frequencies is None
            or (
                len(self.frequencies) == self.tools
                and min(self.frequencies) >= 0
                and max(self.frequencies) <= 1
            ),
            "redundancy must be from 0 to 1": 0 <= self.redundancy <= 1,
            "belief_error must be from 0 to 2": 0 <= self.belief_error <= 2,
            "belief_error needs a width of at least 2": not self.belief_error or self.width > 1,
            "pairs must be from 0 to half of active": 0 <= 2 * self.pairs <= self.active,
            "active_servers must be whole servers with room for the true tools": packed is None
            or self.active <= packed * self.server_size <= self.tools,
        }
        for rule, holds in rules.items():
            if not holds:
                raise SacError(f"In a simulation, {rule}.")

    @property
    def call_chances(self) -> Floats:
        """(M,) each tool's chance of being called in an episode."""
        if self.frequencies is not None:
            return np.array(self.frequencies)
        return np.full(self.tools, 0.5 if self.calls is None else self.calls / self.tools)

    @property
    def truth_odds(self) -> Floats:
        """(M,) a true tool is drawn in proportion to how much its calls vary."""
        chances = self.call_chances
        odds = chances * (1 - chances) * (chances >= self.rarest)
        if (room := np.count_nonzero(odds)) < max(self.active, 1):
            raise SacError(
                f"Only {room} tools are called often enough to matter. Let fewer tools matter."
            )
        return odds / odds.sum()


@dataclass(frozen=True, eq=False)
class Truth:
    support: Ints  # (k,) in increasing order
    blocks: Floats  # (k, q)
    servers: Ints  # (M,) each tool's server
    twins: Ints  # (k,) the useless look-alike of each true tool; empty without redundancy
    pairs: tuple[tuple[int, int], ...]  # i < j, sorted
    pair_blocks: Floats  # (len(pairs), q)

    @property
    def theta(self) -> Floats:
        """(M, q) every tool's true block."""
        theta = np.zeros((len(self.servers), self.blocks.shape[1]))
        theta[self.support] = self.blocks
        return theta


def draw_truth(scenario: Scenario, rng: np.random.Generator) -> Truth:
    """True tools help on average: each block's constant is positive."""
    support = np.sort(_true_tools(scenario, rng))
    others = np.setdiff1d(np.arange(scenario.tools), support)
    twins = rng.choice(others, len(support) if scenario.redundancy else 0, replace=False)
    couples = np.sort(rng.permutation(support)[: 2 * scenario.pairs].reshape(-1, 2), axis=1)
    return Truth(
        support=support,
        blocks=_blocks(scenario, scenario.active, rng),
        servers=np.arange(scenario.tools) // scenario.server_size,
        twins=twins,
        pairs=tuple(sorted((i, j) for i, j in couples.tolist())),
        pair_blocks=_blocks(scenario, scenario.pairs, rng),
    )


def _true_tools(scenario: Scenario, rng: np.random.Generator) -> Ints:
    k, size = scenario.active, scenario.server_size
    if (packed := scenario.active_servers) is not None:
        servers = rng.choice(scenario.tools // size, packed, replace=False)
        return servers[np.arange(k) % packed] * size + np.arange(k) // packed
    return rng.choice(scenario.tools, k, replace=False, p=scenario.truth_odds)


def _blocks(scenario: Scenario, n: int, rng: np.random.Generator) -> Floats:
    """Half of the squared length is the constant's, and half depends on the kind of task."""
    tilt = rng.standard_normal((n, scenario.width - 1))
    blocks = np.column_stack([np.ones(n), tilt / np.linalg.norm(tilt, axis=1, keepdims=True)])
    return scenario.effect * blocks / np.linalg.norm(blocks, axis=1, keepdims=True)
