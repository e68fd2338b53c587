import numpy as np
import pytest

import sac_analysis as sac
from benchmarks.claims import servers as claims
from sac_analysis.selection.outcome import entry_levels
from sac_analysis.simulate.agents import simulate_outcomes
from sac_analysis.simulate.scenario import Scenario
from sac_analysis.solver.evaluate import gradient


def test_a_few_busy_servers_are_recovered_from_fewer_episodes():
    plain, grouped = claims.episodes_for_recovery(Scenario(48, 8, noise=1, active_servers=1), 4)
    assert grouped < 0.8 * plain < np.inf


def test_it_agrees_with_cvxpy():
    assert claims.distance_to_cvxpy(0) < 2e-3


def test_equal_tools_enter_by_a_closed_form():
    level = entry_levels(
        np.array([[1.0, 1, 1, 1, 0.2], [0, 0, 0, 0, 3]]), np.array([0, 0, 0, 0, 1])
    )
    assert level == pytest.approx([2 / 3, 1.5], rel=2e-3)


def test_the_level_is_where_the_solver_lets_in_a_first_server():
    drawn = simulate_outcomes(Scenario(32, 4, width=2, active_servers=1), 100)
    problem, servers = drawn.problem, drawn.truth.servers
    pull = gradient(problem, sac.fit_grouped(problem, servers, 100, 100))
    (level,) = entry_levels(np.linalg.norm(pull, axis=1)[None], servers)
    fits = [sac.fit_grouped(problem, servers, lam, lam) for lam in (1.02 * level, 0.98 * level)]
    assert [len(fit.support) > 0 for fit in fits] == [False, True]
