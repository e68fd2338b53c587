"""A table's columns of token usage, as a row for each model turn."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from sac_analysis.arrays import Floats, Ints
from sac_analysis.logs.files.cells import Cells
from sac_analysis.logs.files.values import as_datetimes, counts
from sac_analysis.logs.log import are_totals
from sac_analysis.logs.tables.columns import TOKEN_NAMES, plain
from sac_analysis.logs.tables.labels import Groups
from sac_analysis.words import code

_COUNTS = ["input", "cache_write_5m", "cache_write_1h", "cache_read", "output"]
_MODEL = re.compile(r"(genai|llm|message)?(request|response)?model(name|id)?")


def token_counts(
    ours: Mapping[str, Cells], chosen: Mapping[str, str], notes: list[str]
) -> pd.DataFrame | None:
    """The five disjoint counts, indexed by the rows that give any; None without such columns."""
    given = {name: np.nan_to_num(counts(ours[name])) for name in TOKEN_NAMES if name in ours}
    if not given:
        return None
    table = pd.DataFrame(given).reindex(columns=list(TOKEN_NAMES), fill_value=0).astype(np.int64)
    hour, read = table["cache_write_1h_tokens"], table["cache_read_tokens"]
    short = np.maximum(table["cache_write_5m_tokens"], table["cache_write_tokens"] - hour)
    name = "input_tokens" if "input_tokens" in ours else "prompt_tokens"
    sent, cached = table[name], short + hour + read
    output = table["output_tokens"] + table["thoughts_tokens"]
    if name in ours and cached.any():
        # Anthropic counts the cache apart from the input, and OpenAI and Gemini as part of it.
        is_whole = name == "prompt_tokens"
        if name not in chosen and "cache_read_tokens" in ours:
            is_whole |= "cached" in plain(ours["cache_read_tokens"].header)
        is_whole &= bool((sent >= cached).all())
        sent = sent - cached if is_whole else sent
        verb = "includes" if is_whole else "leaves out"
        notes.append(f"Assumed that {code(ours[name].header)} {verb} the cached tokens.")
    found = pd.DataFrame(dict(zip(_COUNTS, (sent, short, hour, read, output), strict=True)))
    return found[found.any(axis=1)]


def row_steps(groups: Groups, order: Ints, calls: Ints, step: Ints) -> pd.DataFrame:
    """Each row's episode and step. A row without a call takes the step of the next call.

    ``order`` sorts all rows; ``calls`` are the rows that are calls, and ``step`` is theirs.
    """
    steps = pd.Series(np.nan, index=range(len(order)))
    steps.iloc[calls] = step
    steps = steps.iloc[order].groupby(groups.episode[order]).bfill()
    n_steps = np.zeros(len(groups), dtype=np.int32)
    np.maximum.at(n_steps, groups.episode[calls], step + 1)
    episode = groups.episode[order]
    steps = np.where(steps.isna(), n_steps[episode], steps).astype(np.int32)
    return pd.DataFrame({"episode": episode, "step": steps}, index=order)


def model_turns(
    tokens: pd.DataFrame,
    places: pd.DataFrame,
    has_steps: bool,
    labels: Sequence[Cells],
    times: Floats | None,
    notes: list[str],
) -> pd.DataFrame:
    """Each turn once, in order, from `token_counts` and `row_steps`.

    An export that joins turns to calls repeats a turn's usage on each of its calls, and one that
    joins episodes repeats the episode's total. Real turns differ, since the prompt grows.
    """
    rows = places.join(tokens, how="inner")
    turns = rows.drop_duplicates(["episode", *_COUNTS])
    distinct = turns.groupby("episode").size()
    totals = turns["episode"].is_unique or are_totals(
        distinct[rows.groupby("episode")["step"].nunique() > 1].to_numpy(), has_steps
    )
    if has_steps and not totals:
        turns = rows.drop_duplicates()
    if len(turns) < len(rows):
        unit = "an episode" if totals else "a step"
        notes.append(f"Token counts that repeat on the rows of {unit} were counted once.")
    if times is not None:
        turns["time"] = as_datetimes(times[turns.index]).array
    if cells := next((label for label in labels if _MODEL.fullmatch(plain(label.header))), None):
        # The model may be named on only one of an episode's rows.
        named = cells.texts(places.index.to_numpy()).set_axis(places.index).replace("", None)
        named = named.groupby(places["episode"]).ffill().groupby(places["episode"]).bfill()
        turns["model"] = named.fillna("").loc[turns.index]
    return turns.reset_index(drop=True)
