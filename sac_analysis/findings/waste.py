"""What costs money and buys nothing: large results, repeated calls, and what is never used."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from sac_analysis.arrays import Bools, Floats, Ints
from sac_analysis.bill.results import CallCosts
from sac_analysis.bill.workload import sizes_in
from sac_analysis.clients.client import ALREADY_DEFERS, Loading
from sac_analysis.features.calls import Calls, first_after
from sac_analysis.features.incidence import combined, largest_first
from sac_analysis.features.usage import Usage
from sac_analysis.findings.actions import Setup
from sac_analysis.findings.finding import (
    MOST_OF_A_KIND,
    TRIVIAL,
    Action,
    Finding,
    Unit,
    exactly,
    examples,
    in_tasks,
    recurs,
    total,
)
from sac_analysis.intervals import LEVEL
from sac_analysis.logs.catalog.names import folded
from sac_analysis.logs.records import SwitchedOn
from sac_analysis.verdict.novelty import tasks_to_offer
from sac_analysis.verdict.unused import MAY_BE_IN_USE, Doubt, Unused
from sac_analysis.words import at_most, code, count, dollars, listing, percent

LARGE = 10_000  # characters: about 200 lines of code
LEAST_UNPRICED = 0.1  # of the tokens of results, which are only a part of the bill
MOST_RISK = 0.25  # that new work wants what is switched off
FEWEST_SKILLS = 5

_READS = re.compile(
    r"(?i:(?<![a-z])|(?-i:(?<=[a-z])(?=[A-Z])))"
    r"(?i:get|list|ls|read|search|find|fetch|grep|glob|look_?up|view|show|describe)(?![a-z])"
)
_POLLS = re.compile(r"(?i)wait|poll|sleep|status|output|screenshot|snapshot|progress")
_READ_ONLY = r'"readOnlyHint": ?true'
_SMALLER = {  # for a client's own tools, which take no new arguments
    r"^(read|view)(_?file)?$": (
        "Search first, and read only the lines that you need of a file over 200 lines."
    ),
    r"bash|shell|exec": "Pipe a command's long output through tail or grep, or send it to a file.",
    r"grep|glob|search_?file|file_?search": (
        "List the matching files first, and limit a search to 50 results."
    ),
    r"^(task|agent)$": "Ask a sub-agent for a report of under 500 words.",
}


def large_results(usage: Usage, costs: CallCosts, setup: Setup) -> Iterator[Finding]:
    """Tools whose results would cost much less if they stopped at `LARGE` characters."""
    calls = Calls(usage.log)
    amount = costs.result if costs.bill else costs.tokens * costs.reads
    whole, rows = costs.bill or amount.sum(), np.flatnonzero(calls.size > LARGE)
    excess = amount[rows] * (1 - LARGE / calls.size[rows])
    by_tool = np.bincount(calls.tool[rows], excess)
    for tool in largest_first(by_tool - whole * (TRIVIAL if costs.bill else LEAST_UNPRICED)):
        mine, own = calls.tool == tool, calls.tool[rows] == tool
        large = rows[own][np.argsort(-excess[own], kind="stable")]
        if not recurs(usage, calls.episode[large]):
            continue
        name, spent = usage.log.tools["id"].iloc[tool], amount[mine].sum()
        share, saved = percent(spent / whole), by_tool[tool]
        weight = f"are {share} of the result tokens that the model reads"
        saving = count(saved, "token")
        if costs.bill:
            weight, saving = f"cost {dollars(spent)}, {share} of the bill", dollars(saved)
        yield Finding(
            "large_results",
            f"{code(name)} fills the prompt with long results.",
            f"Its results {weight}. In {in_tasks(usage, calls.episode[large])}, {len(large):,} of "
            f"its {count(mine.sum(), 'result')} were over {LARGE:,} characters, and stayed in the "
            f"prompt for {count(costs.reads[large].mean(), 'turn')} on average. Stopping at that "
            f"length would save up to {saving}.",
            _smaller_results(setup, tool),
            total(usage, calls.episode[rows[own]], excess[own]),
            "dollar" if costs.bill else "token",
            saved / whole,
            tools=(name,),
            server=setup.server(tool),
            episodes=examples(usage, calls.episode[large]),
        )


def _smaller_results(setup: Setup, tool: int) -> Action:
    name = setup.spoken(tool)
    if not setup.is_builtin(tool):
        return Action(
            f"Have {code(name)} return at most {LARGE:,} characters by default, with an argument "
            "for the next page or for more fields."
        )
    known = (line for signs, line in _SMALLER.items() if re.search(signs, name, re.IGNORECASE))
    return setup.instruction(next(known, "Ask {} only for the part that you need."), tool)


def repeated_calls(usage: Usage, costs: CallCosts) -> Ints:
    """Calls that repeat one which worked, with the same arguments and a result of the same size.

    No compaction, user's message or write lies between. Any other tool may write, unless its name
    or its ``readOnlyHint`` says that it only reads.
    """
    log, calls = usage.log, Calls(usage.log)
    if not calls.has_arguments.any():
        return np.zeros(0, dtype=np.int64)
    tools = log.tools
    reads = _named(tools, _READS) | tools["definition"].str.contains(_READ_ONLY).to_numpy()
    # A shell runs the same command again to see what has changed.
    eligible = ~_named(tools, _POLLS) & (reads | ~tools["builtin"].to_numpy())
    rows = np.flatnonzero(calls.has_arguments)
    signature = np.zeros(len(calls), dtype=np.uint64)
    signature[rows] = calls.signatures(rows)
    again = calls.has_arguments & (signature == np.roll(signature, 1))
    writes = np.cumsum(~reads[calls.tool] & ~again)
    episode, step = (log.messages[column].to_numpy() for column in ("episode", "step"))
    message = first_after(episode, step, calls.episode, calls.step)
    size = np.nan_to_num(calls.size).astype(np.int64)
    rows = np.flatnonzero(
        calls.has_arguments & eligible[calls.tool] & ~calls.failed & ~calls.declined
    )
    key = combined(*(part[rows] for part in (signature, costs.context, writes, message, size)))
    return rows[pd.Index(key).duplicated()]


def _named(tools: pd.DataFrame, pattern: re.Pattern[str]) -> Bools:
    return np.array([bool(pattern.search(name)) for name in tools["name"].tolist()], dtype=bool)


def repeats(usage: Usage, costs: CallCosts, setup: Setup) -> Iterator[Finding]:
    calls, rows = Calls(usage.log), repeated_calls(usage, costs)
    amount = (costs.result + costs.turn)[rows] if costs.bill else np.ones(len(rows))
    whole = costs.bill or len(calls)
    by_tool = np.bincount(calls.tool[rows], amount)
    for tool in largest_first(by_tool - TRIVIAL * whole):
        own = calls.tool[rows] == tool
        name, episodes = usage.log.tools["id"].iloc[tool], calls.episode[rows[own]]
        if not recurs(usage, episodes):
            continue
        yield Finding(
            "repeats",
            f"The agent repeats calls of {code(name)} whose result it already has.",
            f"{own.sum():,} of its {count((calls.tool == tool).sum(), 'call')}, in "
            f"{in_tasks(usage, episodes)}, had the arguments of an earlier one, with no write "
            "between." + f" They cost {dollars(by_tool[tool])}." * bool(costs.bill),
            setup.description(
                [tool], "Do not call this again with the same arguments: use the earlier result."
            ),
            total(usage, episodes, amount[own]),
            "dollar" if costs.bill else "call",
            by_tool[tool] / whole,
            tools=(name,),
            server=setup.server(tool),
            episodes=examples(usage, episodes),
        )


def idle_servers(usage: Usage, unused: Unused, costs: CallCosts, setup: Setup) -> Iterator[Finding]:
    """Servers that were on offer and never called, with the verdict's own bound."""
    tools = usage.tools.assign(
        doubted=unused.has(*MAY_BE_IN_USE) | (unused.task_bound > MOST_RISK),
        offered_share=usage.offered_share,
        weight=usage.tools["tokens"].fillna(1) * usage.offered_share,
    )
    idle = tools[unused.idle_server & ~usage.builtin & ~tools["removed"]].groupby("server")
    weights = idle["weight"].sum()[~idle["doubted"].any()]
    loading = setup.client.loading if setup.client else Loading()
    for server in weights.nlargest(MOST_OF_A_KIND).index:
        own = idle.get_group(server)
        rows = own.index.to_numpy()
        offered = np.flatnonzero(_offered(usage, rows))
        whole, listed, deferred = sizes_in(own.fillna({"tokens": 0}), loading)
        tokens = float(np.where(deferred, listed, whole) @ own["offered_share"])
        if not len(offered):
            continue
        unit: Unit
        if tokens and costs.bill:
            amounts: Floats = costs.carried[offered] * tokens * usage.n_episodes / len(offered)
            unit, size = "dollar", total(usage, offered, amounts)
            share = size.estimate / costs.bill
        else:
            unit, size = (
                ("token", exactly(tokens)) if tokens else ("unused name", exactly(len(own)))
            )
            share = own["weight"].sum() / (tools["weight"].sum() or 1)
        price = f" It adds about {count(tokens, 'token')} to each request" * bool(tokens)
        if tokens:
            price += (
                ", since the client loads only its names."
                if loading.kind == ALREADY_DEFERS
                else "."
            )
        proviso = "" if unused.droppable[rows].all() else ", unless you expect to need it"
        yield Finding(
            "idle_server",
            f"The server {code(server)} is never used.",
            f"It has {count(len(own), 'tool')}, and no call in {count(len(offered), 'episode')}."
            f"{price} {_risk(unused, rows)}",
            setup.hide(rows.tolist(), f"Switch off {code(server)}{proviso}."),
            size,
            unit,
            share,
            tools=tuple(own["id"]),
            server=server,
            episodes=examples(usage, offered[::-1]),
        )


def idle_settings(usage: Usage, servers: Iterable[SwitchedOn]) -> Iterator[Finding]:
    """Servers that settings switch on and the log never names. `idle_servers` judges the rest."""
    log, tools = usage.log, usage.log.tools
    # A call that is unreadable, or was logged without its server, may have been any server's.
    serverless = ((tools["server"] == "") & ~tools["builtin"]).to_numpy()
    if len(log.unreadable) or serverless[log.calls["tool"].to_numpy()].any():
        return
    named = {folded(server) for server in tools["server"].unique()}
    for server in servers:
        offered, where = np.ones(usage.n_episodes, dtype=bool), ""
        if server.project:
            offered &= np.asarray(log.labels.get("project", "") == server.project)
            where = f" in {code(server.project)}"
        if folded(server.name) in named or len(usage.tasks_in(offered)) < tasks_to_offer(MOST_RISK):
            continue
        yield Finding(
            "idle_server",
            f"The server {code(server.name)} is never used.",
            f"It is switched on, and has no call in {count(offered.sum(), 'episode')}{where}. "
            "They do not show since when it was on offer.",
            Action(
                f"Unless it is new or others use it, take it out of {code(server.file)}, and keep "
                "a copy of its entry.",
                undo="Put the entry back.",
            ),
            exactly(1),
            "unused name",
            0.0,
            server=server.name,
        )


def _offered(usage: Usage, tools: Ints) -> Bools:
    if usage.offers is None:
        return np.ones(usage.n_episodes, dtype=bool)
    return (usage.offers[:, tools].sum(axis=1) > 0)[usage.offer]


def _risk(unused: Unused, tools: Ints) -> str:
    provisos = {
        "it was on offer throughout": unused.has(Doubt.MAYBE_NEW)[tools].any(),
        "these few days are typical": unused.has(Doubt.SHORT)[tools].any(),
    }
    proviso = " and ".join(text for text, holds in provisos.items() if holds)
    return (
        f"At most {at_most(unused.risk_needed[tools].max())} of new work would want any idle "
        f"server{f', if {proviso}' * bool(proviso)}."
    )


def idle_skills(usage: Usage, use: pd.DataFrame, setup: Setup) -> Iterator[Finding]:
    """Plugins none of whose skills and sub-agents was used.

    A skill outside a plugin may be the client's own, which the log does not tell.
    """
    listed = use[use["kind"] != "server"]
    plugin = listed["name"].str.extract(r"^([^:]+):", expand=False).fillna("")
    served = use.loc[(use["kind"] == "server") & (use["calls"] > 0), "name"]
    groups, everything = listed.groupby(plugin), np.ones(usage.n_episodes, dtype=bool)
    clusters = np.array([len(np.unique(by.group)) for by in usage.groupings(everything)])
    for name, own in groups:
        # A plugin's servers are named plugin_NAME_SERVER.
        if (
            not name
            or own["calls"].any()
            or served.str.contains(f"plugin_{name}_", regex=False).any()
        ):
            continue
        episodes = own["offered"].max()
        # The exact limit for no hits in so many tasks, users or days, shared among the plugins.
        bounds = 1 - (LEVEL / groups.ngroups) ** (usage.n_episodes / episodes / clusters)
        if bounds[0] > MOST_RISK or len(own) < FEWEST_SKILLS:
            continue
        kinds = own["kind"].replace("agent", "sub-agent").value_counts()
        yield Finding(
            "idle_skills",
            f"No skill or sub-agent of the plugin {code(name)} is used.",
            f"Its {' and '.join(count(n, str(kind)) for kind, n in kinds.items())}, such as "
            f"{listing(own['name'].tolist()[:1])}, were described to the model in "
            f"{count(episodes, 'episode')}, and none was called. At most "
            f"{at_most(bounds.max())} of new work would want one.",
            setup.remove_skills(str(name), own["name"].tolist()),
            exactly(len(own)),
            "unused name",
            len(own) / len(listed),
        )
