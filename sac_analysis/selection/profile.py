"""What a fixed list would cover and cost at each λ of the choice model's path."""

from __future__ import annotations

import numpy as np
import pandas as pd

from sac_analysis.arrays import Floats, Ints
from sac_analysis.features.usage import Usage
from sac_analysis.intervals import wilson_limits
from sac_analysis.selection.coverage import held_out_coverage
from sac_analysis.selection.keep import definition_tokens
from sac_analysis.selection.sweep import Sweep


def path_profile(usage: Usage, sweep: Sweep, pinned: Ints) -> pd.DataFrame:
    """A row for each λ, with pins and built-ins always in the list.

    Columns: lam, entrants, tools, tokens (per episode; NaN without definitions), held-out
    coverage with its low and high limits, and that of as many tools ranked by frequency.
    """
    order, entered = sweep.ranking.order, sweep.ranking.entered
    curve = held_out_coverage(usage, sweep, pinned)
    baseline = held_out_coverage(usage, sweep, pinned, by_frequency=True)
    low, high = wilson_limits(curve.by_size[entered], curve.tasks)
    always = usage.builtin.copy()
    always[pinned] = True

    def total(size: Floats) -> Floats:
        running = np.append(0, np.cumsum((size * ~always)[order]))
        return running[entered] + (size * always).sum()

    return pd.DataFrame(
        {
            "lam": sweep.lambdas,
            "entrants": entered,
            "tools": total(np.ones(usage.n_tools)).astype(int),
            "tokens": total(definition_tokens(usage) * usage.offered_share),
            "coverage": curve.by_size[entered],
            "low": low,
            "high": high,
            "by_frequency": baseline.by_size[entered],
        }
    )
