"""Errors by cause: what fails, what the retry changed, and whether it worked."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from scipy.special import betainc

from sac_analysis.arrays import Ints
from sac_analysis.bill.results import CallCosts
from sac_analysis.features.calls import Calls
from sac_analysis.features.usage import Usage
from sac_analysis.findings.actions import Setup
from sac_analysis.findings.finding import (
    FEWEST_TASKS,
    TRIVIAL,
    Action,
    Finding,
    Unit,
    callers,
    examples,
    recurs,
    total,
)
from sac_analysis.findings.significance import more_often
from sac_analysis.intervals import LEVEL, upper_limit
from sac_analysis.words import code, count, dollars, listing, percent

MOST_JUDGED = 30  # causes, the commonest first
MOST_WITH_EXAMPLES = 500
OFTEN = 0.1  # of a tool's calls
FEWEST_ERRORS = 5

# A command's exit status is its answer, and a cancelled call failed for another's sake.
_NO_CAUSE = re.compile(
    r"(?i)^(error: )?((command|process) )?(exit(ed)?( with)? (code|status)|sibling tool call"
    r"|cancell?ed\b|\[?(request )?interrupted)"
)
_REMEDIES = {
    r"\b40[13]\b|unauthori[sz]ed|forbidden|authenticat|api.?key|credential|token.*expired": (
        "Renew the credentials that {} runs with, or give them the access that it needs."
    ),
    r"rate.?limit|too many requests|timed? ?out|overloaded|(service|temporarily) unavailable"
    r"|connection (refused|reset|closed|error)": (
        "If it is safe to repeat, make {} wait and retry by itself, which saves the model a turn."
    ),
}


def error_causes(usage: Usage, costs: CallCosts) -> pd.DataFrame:
    """A row for each tool and pattern of its errors, the commonest first.

    Columns: tool (an id), pattern ("" where no message recurs), errors, tool_calls, tasks,
    episodes, failed_episodes, retried (errors after which the tool was called again), recovered
    (those whose retry worked), changed_argument (that most of those changed, or ""), cost (of the
    turns that made the failed calls; NaN without prices) and examples (episode ids).
    """
    calls, log = Calls(usage.log), usage.log
    failed = _failed_calls(calls)
    rows = failed["row"].to_numpy()
    retry, episode = calls.following(rows, same_tool=True), calls.episode[rows]
    failed = failed.assign(
        task=usage.task[episode],
        lost=np.where(usage.success[episode] == 0, episode, np.nan),
        retried=retry >= 0,
        recovered=(retry >= 0) & ~calls.failed[retry] & ~calls.declined[retry],
        cost=costs.turn[rows] if costs.bill else np.nan,
    )
    causes = failed.groupby(["tool", "pattern"], observed=True)
    table = causes.agg(
        errors=("row", "size"),
        tasks=("task", "nunique"),
        episodes=("episode", "nunique"),
        failed_episodes=("lost", "nunique"),
        retried=("retried", "sum"),
        recovered=("recovered", "sum"),
    ).assign(cost=causes["cost"].sum(min_count=1))
    cause, worked = causes.ngroup().to_numpy(), failed["recovered"].to_numpy()
    changed = _changed_arguments(calls, cause[worked], rows[worked], retry[worked])
    table = table.reset_index().astype({"pattern": str})
    table["changed_argument"] = changed.reindex(table.index, fill_value="")
    table.insert(3, "tool_calls", np.bincount(calls.tool[~calls.declined])[table["tool"]])
    table = table.sort_values("errors", ascending=False, kind="stable")
    members = pd.Series(cause).groupby(cause).indices
    shown = [
        list(examples(usage, _failed_first(usage, episode[members[own]])))
        if place < MOST_WITH_EXAMPLES
        else []
        for place, own in enumerate(table.index)
    ]
    table = table.reset_index(drop=True)
    ids = log.tools["id"].to_numpy(object)[table["tool"]]
    return table.assign(tool=ids, examples=pd.Series(shown, dtype=object))


def _failed_calls(calls: Calls) -> pd.DataFrame:
    rows, table = np.flatnonzero(calls.failed), calls.log.calls
    pattern = table["error_pattern"].array.take(rows) if "error_pattern" in table else ""
    columns = {"row": rows, "tool": calls.tool[rows], "episode": calls.episode[rows]}
    return pd.DataFrame(columns).assign(pattern=pattern)


def _failed_first(usage: Usage, episodes: Ints) -> Ints:
    return episodes[np.argsort(usage.success[episodes] != 0, kind="stable")]


def _changed_arguments(calls: Calls, cause: Ints, rows: Ints, retries: Ints) -> pd.Series:
    """By cause, the argument that changed in over half of the retries that worked."""
    known = calls.has_arguments[rows] & calls.has_arguments[retries]
    if not known.any():
        return pd.Series(dtype=str)
    cause = cause[known]
    both = pd.concat([calls.arguments(own[known]) for own in (rows, retries)])
    changed = both.drop_duplicates(["call", "hash"], keep=False).drop_duplicates(["call", "name"])
    counts = changed.assign(cause=cause[changed["call"]]).astype({"name": str})
    counts = counts[["cause", "name"]].value_counts().reset_index()
    counts = counts[counts["count"] > np.maximum(np.bincount(cause)[counts["cause"]] / 2, 1)]
    return counts.drop_duplicates("cause").set_index("cause")["name"]


def error_findings(
    usage: Usage, causes: pd.DataFrame, costs: CallCosts, failing: Sequence[int], setup: Setup
) -> Iterator[Finding]:
    """A message that recurs across tasks; or, with none, a tool that fails more than the others.

    The ``failing`` tools get a finding for their commonest cause, whether or not it recurs.
    """
    calls, ids = Calls(usage.log), pd.Index(usage.log.tools["id"])
    failed = _failed_calls(calls)
    every = causes.groupby("tool")["errors"].transform("sum")
    causes = causes[~causes["pattern"].map(lambda text: bool(_NO_CAUSE.match(text))).astype(bool)]
    # One stray error must not flag a tool that fails often only by its exit statuses.
    enough = np.minimum(every[causes.index], OFTEN * causes["tool_calls"])
    flagged = causes.groupby("tool")["errors"].transform("sum") >= enough
    flagged &= causes["tool"].isin(ids[list(failing)]) & ~causes["tool"].duplicated()
    recurring = (causes["tasks"] >= FEWEST_TASKS) & (causes["errors"] >= FEWEST_ERRORS)
    tested = np.count_nonzero(np.bincount(calls.tool) >= FEWEST_ERRORS)
    for label, cause in causes[
        flagged | recurring & (recurring.cumsum() <= MOST_JUDGED)
    ].iterrows():
        often = cause["errors"] >= OFTEN * cause["tool_calls"]
        if not (flagged[label] or cause["pattern"] or often):
            continue
        tool = ids.get_loc(cause["tool"])
        own = failed[(failed["tool"] == tool) & (failed["pattern"] == cause["pattern"])]
        rows, p_value = own["row"].to_numpy(), None
        if not flagged[label]:
            if not recurs(usage, calls.episode[rows]):
                continue
            if not cause["pattern"]:
                p_value = tested * _above_others(usage, calls, tool, rows)
                if p_value >= LEVEL:
                    continue
        finding = _finding(usage, calls, costs, cause, rows, setup, p_value)
        # Little can be done about a client's own tool, so its errors must cost more.
        common = often or cause["episodes"] >= TRIVIAL * usage.n_episodes
        if flagged[label] or finding.share >= TRIVIAL or (common and not setup.is_builtin(tool)):
            yield finding


def _above_others(usage: Usage, calls: Calls, tool: int, rows: Ints) -> float:
    """An exact binomial test against the upper limit of the other tools' error rate.

    Under twice that rate is too little to show, and gives 1.
    """
    mine, others = calls.tool == tool, (calls.tool != tool) & ~calls.declined
    usual = max(float(upper_limit(calls.failed[others].sum(), others.sum())), TRIVIAL)
    errors, made = (
        np.bincount(calls.episode[own], minlength=usage.n_episodes) for own in (rows, mine)
    )
    rate, called = errors / np.maximum(made, 1), made > 0
    share, size = usage.share(rate, called).estimate, usage.sample_size(rate, called)
    return (
        float(betainc(share * size, (1 - share) * size + 1, usual)) if share >= 2 * usual else 1.0
    )


def _finding(
    usage: Usage,
    calls: Calls,
    costs: CallCosts,
    cause: pd.Series,
    rows: Ints,
    setup: Setup,
    p_value: float | None,
) -> Finding:
    tool, episodes = int(calls.tool[rows[0]]), calls.episode[rows]
    name, pattern = code(cause["tool"]), cause["pattern"]
    title = f"{name} fails in {percent(cause['errors'] / cause['tool_calls'])} of its calls."
    if pattern:
        title = f"{name} keeps failing with {code(pattern)}."
    sentences = [
        f"That is {cause['errors']:,} of its {count(cause['tool_calls'], 'call')}, in "
        f"{count(cause['tasks'], 'task')}.",
        _retries(cause),
    ]
    hit, lost = np.bincount(episodes, minlength=usage.n_episodes) > 0, usage.success == 0
    these, those = hit & usage.has_outcome, ~hit & usage.has_outcome
    others = "others"
    if (alike := those & callers(usage, tool)).any():
        those, others = alike, "others that call it"
    unit: Unit
    if more_often(usage, lost, these, those) < LEVEL:
        unit, whole = "failed episode", float(usage.n_episodes)
        size = total(usage, np.flatnonzero(hit & lost))
        sentences.append(
            f"{lost[these].sum():,} of the {count(these.sum(), 'run')} with this error failed, "
            f"against {percent(lost[those].mean())} of the {others}."
        )
    elif costs.bill:
        unit, whole, size = "dollar", costs.bill, total(usage, episodes, costs.turn[rows])
        sentences.append(f"The turns that made those calls cost {dollars(size.estimate)}.")
    else:
        unit, whole, size = "call", len(calls), total(usage, episodes, np.ones(len(rows)))
    return Finding(
        "errors",
        title,
        " ".join(filter(None, sentences)),
        _action(cause, tool, setup),
        size,
        unit,
        size.estimate / whole,
        tools=(cause["tool"],),
        server=setup.server(tool),
        episodes=examples(usage, _failed_first(usage, episodes)),
        p_value=p_value,
    )


def _retries(cause: pd.Series) -> str:
    if not cause["retried"]:
        return "The agent never tried it again."
    changed = cause["changed_argument"]
    return (
        f"The agent tried again {count(cause['retried'], 'time')}, and {cause['recovered']:,} of "
        "those worked" + (f", mostly with another {listing([changed])}." if changed else ".")
    )


def _action(cause: pd.Series, tool: int, setup: Setup) -> Action:
    name, pattern, argument = code(cause["tool"]), cause["pattern"], cause["changed_argument"]
    if not setup.is_known(tool):
        return Action(f"{name} is not in the catalog. Look for the name in your prompt.")
    if setup.is_builtin(tool):  # Neither its code nor its description is the user's to change.
        return Action(f"See which rule these runs broke, and state it in {setup.instructions}.")
    for signs, remedy in _REMEDIES.items():
        if re.search(signs, pattern, re.IGNORECASE):
            return Action(remedy.format(name))
    if not pattern:
        if cause["recovered"] <= cause["retried"] / 4:
            return Action(f"Call {name} by hand as one of these runs did, and read the error.")
        return Action(
            "Compare a failed call with the retry that worked, and put the rule that it broke in "
            "the tool's description."
        )
    return Action(
        f"State the rule behind this error in the description of "
        f"{f'its argument {code(argument)}' if argument else name}, and make the error say how "
        "to put it right."
    )
