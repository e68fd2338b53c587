"""What can I remove, what does that save, and is it safe?"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from sac_analysis.cache import optional
from sac_analysis.clients.client import ALREADY_DEFERS, CAN_DEFER, CANNOT_DEFER
from sac_analysis.features.evidence import Scope
from sac_analysis.report import charts
from sac_analysis.report.blocks import (
    Block,
    Chart,
    Code,
    Details,
    Metric,
    Metrics,
    Section,
    Sections,
    Table,
    Text,
)
from sac_analysis.verdict.novelty import tasks_to_offer
from sac_analysis.verdict.reasons import example_requests, tool_index
from sac_analysis.verdict.savings import Saving
from sac_analysis.verdict.unused import MAY_BE_IN_USE, Doubt, GroupRisk
from sac_analysis.verdict.verdict import VERDICTS, NextDrop, Verdict
from sac_analysis.words import at_least, at_most, code, count, listing, number, percent, unmarked

if TYPE_CHECKING:
    from sac_analysis.study import Study

MOST_FLAGS = 4
MOST_RISK = 0.25  # a higher one is never suggested, though it can be set
WIDE = 0.2  # a coverage interval wider than this makes the list a first guess

_NEWCOMERS = {"task": "New tasks", "user": "New users", "period": "Later weeks"}
ANSWERS = {  # by setting: what the user can tell SAC that the log does not
    "offered_throughout": "Those servers were always on offer",
    "same_users": "No other users will come",
    "typical": "This period is typical",
}
MOST_SERVERS = 15
_HALVES = "Kept in halves"
_SAVINGS = {  # how each comes about, and for which client
    CAN_DEFER: ("with deferral", "loads tools on demand"),
    CANNOT_DEFER: ("by dropping alone", "always loads every tool"),
    ALREADY_DEFERS: ("by dropping alone", "already loads tools on demand"),
}


def headline(verdict: Verdict) -> str:
    counts = verdict.counts
    if verdict.keep.tasks < 2:
        return f"One task cannot show what new tasks need, so log more. {_split(verdict)}"
    if not verdict.reachable and verdict.touched is None and len(verdict.table) > counts["keep"]:
        return (
            f"No fixed list reaches {percent(verdict.keep.target)} coverage with the tools used so "
            f"far. {_split(verdict)} {_safety(verdict)}"
        )
    return f"{_split(verdict)} {_safety(verdict)}"


def _split(verdict: Verdict) -> str:
    counts, saving = verdict.counts, verdict.savings[0]
    split = f"Keep {counts['keep']:,}, defer {counts['defer']:,}, drop {counts['drop']:,}"
    if counts["unknown"]:
        split += f", with {counts['unknown']:,} unknown"
    if saving.share <= 0:
        return f"{split}."
    proviso = (
        "" if verdict.client or verdict.savings[-1].after == saving.after else " with deferral"
    )
    return f"{split}: {percent(saving.share)} fewer {saving.noun}{proviso}."


def _safety(verdict: Verdict) -> str:
    counts, scope = verdict.counts, verdict.scope
    if counts["drop"] and verdict.drop_risk >= 1:
        return "The log cannot show how often a dropped tool would be missed."
    if counts["drop"]:
        return (
            f"At most {at_most(verdict.drop_risk)} of {future(scope)} would miss a dropped tool. "
            f"The log cannot speak for a tool needed less than once in {_reach(verdict)}."
        )
    if counts["unknown"] and scope.short:
        return f"The log spans {_duration(scope)}, too short to drop anything."
    if counts["unknown"]:
        return "The log cannot yet show that anything is safe to drop."
    if not verdict.basis.has_catalog:
        return "Without a catalog, unused tools cannot be seen."
    return "There is nothing to drop." if len(verdict.keep.pinned) else "No tool goes unused."


def future(scope: Scope) -> str:
    """What a promise is about, such as "next week's episodes from users like these 10"."""
    units = f"next week's {scope.unit}s" if scope.next_week else f"new {scope.unit}s"
    if scope.new_users:
        return f"{units} from users like these {scope.users:,}"
    if scope.users:
        return f"{units} from " + ("this user" if scope.users == 1 else "the same users")
    return units if scope.next_week else f"{units} like these"


def _reach(verdict: Verdict) -> str:
    if verdict.scope.days and not verdict.scope.suite:
        return _duration(verdict.scope)
    return count(verdict.unused.tools.tasks, "task")


def _duration(scope: Scope) -> str:
    days = scope.days or 0
    return count(days, "day") if days >= 2 else count(max(24 * days, 1), "hour")


def trust(verdict: Verdict) -> str:
    """One line, resting on the coverage interval and selection stability."""
    coverage, scope = verdict.coverage, verdict.scope
    if verdict.keep.tasks < 2:
        return "How far to trust it: there was no other task to check the keep list on."
    if scope.short:
        claim = f"the kept tools served {percent(coverage.estimate)} of good runs in those "
        claim += f"{_duration(scope)}, which promises nothing for a whole week"
    else:
        claim = (
            f"judging by {count(verdict.keep.tasks, 'task')}, the kept tools will serve at least "
            f"{at_least(coverage.low)} of the good runs of {future(scope)}"
        )
    if coverage.high - coverage.low > WIDE or not verdict.reachable:
        claim = f"treat the keep list as a first guess; {claim}"
    stability = verdict.stability.rstrip(".")
    ending = f". {stability[:1].upper()}{stability[1:]}." if stability else "."
    return f"How far to trust it: {claim}{ending}"


def advice(verdict: Verdict) -> list[Text]:
    warnings = [*_hard_cut(verdict), *verdict.warnings, *_flagged(verdict)]
    notices = [*_list_advice(verdict), *_unknown_advice(verdict)]
    asides = []
    if len(names := verdict.off_catalog.table):
        asides.append(
            f"{count(names['calls'].sum(), 'call')} went to {count(len(names), 'name')} outside "
            f"the catalog, such as {code(names['id'].iloc[0])}, listed apart."
        )
    if (offered := verdict.table["offered_share"].sum()) < 0.9 * len(verdict.table):
        asides.append(
            f"A request is offered about {offered:,.0f} of the {len(verdict.table):,} tools, and "
            "the figures per request count only those."
        )
    return [
        *(Text(text, "warning") for text in warnings),
        *(Text(text, "notice") for text in notices),
        *([Text(" ".join(asides), "aside")] if asides else []),
    ]


def _hard_cut(verdict: Verdict) -> list[str]:
    if verdict.touched is None:
        return []
    return [f"This hard cut touches {percent(verdict.touched)} of held-out tasks, which may fail."]


def _flagged(verdict: Verdict) -> list[str]:
    table = verdict.table[verdict.table["notes"] != ""]
    if table.empty:
        return []
    worse = np.array(["worse_outcome" in flags for flags in table["flags"]])
    table = table.iloc[np.lexsort((-table["tasks"], ~worse))]
    found = [
        note if code(tool) in note else f"{code(tool)}: {note}"
        for tool, note in zip(table["id"][:MOST_FLAGS], table["notes"], strict=False)
    ]
    if len(table) > MOST_FLAGS:
        found[-1] += f" The table flags {count(len(table) - MOST_FLAGS, 'more tool')}."
    return found


def _list_advice(verdict: Verdict) -> list[str]:
    keep, found = verdict.keep, []
    if needs_router(verdict):
        found.append(
            f"{_NEWCOMERS[keep.held_out]} often need a tool that no earlier one did: keeping every "
            f"tool that good runs called would cover only {percent(keep.best_coverage)}. Let your "
            "client load the rest on demand, or try the Router, which picks tools for each request."
            if verdict.touched is None
            else f"No fixed list reaches the {percent(keep.target)} target. Try the Router."
        )
    elif keep.basis in ("budget", "lambda") and keep.coverage.estimate < keep.target:
        cause = "Your budget" if keep.basis == "budget" else "The λ that you picked"
        found.append(
            f"{cause} holds coverage at {percent(keep.coverage.estimate)}, under the "
            f"{percent(keep.target)} target."
        )
    saving = verdict.savings[0]
    if verdict.client and saving.kind == CANNOT_DEFER and verdict.counts["defer"]:
        found.append(f"{code(verdict.client)} {saving.kind}, so only dropping saves anything.")
    if not verdict.basis.has_catalog:
        found.append(
            "Add a catalog of the tools on offer to see which are never called, and what they "
            "cost in tokens."
        )
    return found


def needs_router(verdict: Verdict) -> bool:
    """Whether held-out tasks showed that no fixed list will do."""
    return not verdict.reachable and verdict.keep.tasks >= 2


def risk_to_accept(verdict: Verdict) -> tuple[float, int] | None:
    """The risk at which more tools would go, and how many: if moderate, and all that it takes."""
    step = _next_drop(verdict)
    return (step.risk, int(step.tools.sum())) if step and not step.answers else None


def open_questions(verdict: Verdict) -> tuple[str, ...]:
    """The keys of `ANSWERS` that stand before the next drop."""
    step = _next_drop(verdict)
    return step.answers if step else ()


def _next_drop(verdict: Verdict) -> NextDrop | None:
    step = verdict.next_drop
    return step if step and step.risk < max(MOST_RISK, verdict.settings.risk + 1e-9) else None


def blocked_by_off_catalog(verdict: Verdict) -> bool:
    return bool(verdict.held_by(Doubt.OFF_CATALOG).any())


def command_line(verdict: Verdict) -> list[Text]:
    """The options that follow the advice, for readers who have no buttons."""
    ways = {
        "`--catalog FILE` adds a catalog": not verdict.basis.has_catalog,
        "`--alias LOGGED=ID` maps a name, and `--dismiss-off-catalog` dismisses the rest": (
            blocked_by_off_catalog(verdict)
        ),
        "`sac router` builds the Router": needs_router(verdict),
    }
    found = [way for way, applies in ways.items() if applies]
    if step := _next_drop(verdict):
        options = [f"--{name.replace('_', '-')}" for name in step.answers]
        options += [f"--risk {step.risk:g}"] * (step.risk > verdict.settings.risk)
        found.append(f"`{' '.join(options)}` drops {count(step.tools.sum(), 'more tool')}")
    return [Text(f"On the command line, {'; '.join(found)}.", "aside")] if found else []


def _unknown_advice(verdict: Verdict) -> list[str]:
    found, step = [], _next_drop(verdict)
    if blocked_by_off_catalog(verdict):
        found.append(
            f"Nothing can go while {percent(verdict.off_catalog.task_share)} of tasks make "
            "calls that match no catalog tool and do not fail. If those are catalog tools spelt "
            "another way, map them; if not, dismiss them."
        )
    elif hidden := int(verdict.held_by(*MAY_BE_IN_USE).sum()):
        found.append(
            f"{count(hidden, 'tool')} may be in use under another name or through another tool, "
            "and will not be dropped. The table gives each reason."
        )
    if step:
        found.append(_next_drop_advice(verdict, step))
    if (thin := verdict.held_by(Doubt.THIN)).any():
        found.append(
            f"On {count(verdict.unused.tools.tasks, 'task')}, dropping "
            f"{count(thin.sum(), 'uncalled tool')} has a risk of up to "
            f"{at_most(verdict.unused.bound(thin))}. To bring it to "
            f"{percent(verdict.settings.risk)}, log at least "
            f"{count(_rounded(verdict.more_tasks), 'more task')}."
        )
    if seldom := int(verdict.held_by(Doubt.SELDOM_OFFERED).sum()):
        found.append(
            f"{count(seldom, 'uncalled tool')} had too few chances: each must be on offer in at "
            f"least {count(tasks_to_offer(verdict.settings.risk), 'task')} before it can go."
        )
    return found


def _next_drop_advice(verdict: Verdict, step: NextDrop) -> str:
    """The real risk of dropping them now, and the question that would settle it."""
    scope, tools = verdict.scope, count(step.tools.sum(), "uncalled tool")
    unused, facts, conditions = verdict.unused, [], []
    if "offered_throughout" in step.answers:
        idle = verdict.table.loc[step.tools & unused.has(Doubt.MAYBE_NEW), "server"]
        facts.append(
            f"Nothing on {listing(idle.unique().tolist())} was called, but the log does not show "
            "since when that was on offer."
        )
        conditions.append("it always was")
    if "same_users" in step.answers:
        facts.append(
            f"Users have habits of their own: {_missing('a new user', unused.users, step)}"
        )
        conditions.append(f"only these {scope.users:,} users will come")
    if "typical" in step.answers and unused.has(Doubt.SHORT)[step.tools].any():
        facts.append("A tool must be on offer for a week to show that no weekly work needs it.")
        conditions.append("the logged time is typical")
    elif "typical" in step.answers:
        facts.append(f"The work changes over time: {_missing('next week', unused.weeks, step)}")
        conditions.append("the log has seen all the kinds of work to come")
    condition = f"If {' and '.join(conditions)}, say so, and " if conditions else ""
    return " ".join([*facts, f"{condition}{tools} can go within a {at_most(step.risk)} risk."])


def _missing(who: str, risk: GroupRisk, step: NextDrop) -> str:
    share, bound = risk.share[step.tools].max(), risk.bound[step.tools].max()
    chance = f"up to {at_most(bound)}"
    if share:
        chance = f"about {percent(share)}, and {chance},"
    return f"{who} could miss an uncalled tool in {chance} of runs."


def _rounded(tasks: int) -> int:
    """Up to two significant figures, as it is an extrapolation."""
    step = 10 ** max(len(str(tasks)) - 2, 0)
    return math.ceil(tasks / step) * step


def verdict_section(verdict: Verdict) -> Section:
    top, rest = summary_section(verdict), detail_section(verdict)
    return Section(top.answer, [*top.blocks, *command_line(verdict), *rest.blocks])


def summary_section(verdict: Verdict) -> Section:
    """The answer, its three figures, how far to trust it, and what to do next."""
    return Section(headline(verdict), [_figures(verdict), Text(trust(verdict)), *advice(verdict)])


def detail_section(verdict: Verdict) -> Section:
    unit = "tools" if verdict.table["tokens"].isna().all() else "tokens"
    with_calls = verdict.unused.tools.tasks
    shares = shares_by_server(verdict)
    rest = shares[MOST_SERVERS:].to_numpy().sum() / max(shares.to_numpy().sum(), 1)
    blocks: list[Block] = [
        Chart(
            f"Where the {'definition tokens' if unit == 'tokens' else 'tools'} are",
            partial(draw_shares, shares[:MOST_SERVERS], unit),
            f"The {MOST_SERVERS} largest of {len(shares):,} servers. The others hold "
            f"{percent(rest)} of the {unit}." * (len(shares) > MOST_SERVERS),
        ),
        Table(
            "Every tool",
            tool_table(verdict),
            "Keep: always loaded. Defer: available on demand. Drop: removed. Unknown: the log "
            "cannot say, so it is treated like defer."
            + f" {_HALVES}: how often a random half of the log keeps it." * bool(verdict.stability)
            + " Tasks without a call are not counted." * (with_calls < verdict.basis.tasks),
            percent=[_HALVES] if verdict.stability else [],
        ),
    ]
    if (verdict.table["server"] != "").any():
        blocks.append(Details("Totals per server", [Table("", _server_table(verdict))]))
    if len(names := verdict.off_catalog.table):
        headers = {
            "id": "Name",
            "calls": "Calls",
            "failed": "Failed",
            "nearest": "Nearest real name",
        }
        title = f"{count(len(names), 'name')} outside the catalog"
        blocks.append(Details(title, [Table("", names.rename(columns=headers))]))
    blocks.append(Details("How this was decided", _method(verdict)))
    return Section("Each tool, and why", blocks)


def _figures(verdict: Verdict) -> Metrics:
    coverage, counts = verdict.coverage, verdict.counts
    items = [_saving(saving, verdict.client) for saving in verdict.savings]
    served = Metric(
        "Coverage",
        percent(coverage.estimate),
        "Good episodes that need only kept tools; "
        + ("no promise" if verdict.scope.short else f"at least {at_least(coverage.low)}"),
    )
    if verdict.keep.tasks < 2:
        served = Metric("Coverage", "Unknown", "It takes more than one task")
    risk = Metric(
        "Risk of a missing tool",
        f"≤ {at_most(verdict.drop_risk)}" if counts["drop"] else "None",
        f"Share of new {verdict.scope.unit}s, at 95% confidence"
        if counts["drop"]
        else "Nothing is dropped",
    )
    return Metrics([*items, served, risk])


def _saving(saving: Saving, client: str | None) -> Metric:
    way, habit = _SAVINGS[saving.kind]
    who = f"{code(client)} {habit}" if client else f"If your client {habit}"
    return Metric(
        f"{saving.unit.capitalize()}, {way}",
        f"{number(saving.before)} → {number(saving.after)}",
        f"Per request{', estimated' * (saving.unit == 'tokens')}. {who}",
    )


def tool_table(verdict: Verdict) -> pd.DataFrame:
    """Keep first, and the busiest first within each verdict. Empty columns are left out."""
    table = verdict.table
    rank = table["verdict"].map({name: place for place, name in enumerate(VERDICTS)})
    table = table.iloc[np.lexsort((-table["tasks"], rank))]
    frame = pd.DataFrame(
        {
            "Tool": table["id"],
            "Verdict": table["verdict"],
            "Flags": [", ".join(flags).replace("_", " ") or None for flags in table["flags"]],
            "Calls": table["calls"],
            "Tokens": table["tokens"].round().astype("Int64"),
            _HALVES: table.get("selection_probability"),
            "Reason": table["reason"].map(
                {text: unmarked(text) for text in table["reason"].unique()}
            ),
        }
    )
    return frame.dropna(axis="columns", how="all")


def _server_table(verdict: Verdict) -> pd.DataFrame:
    servers = verdict.servers.sort_values("calls", ascending=False, kind="stable")
    servers = servers.assign(tokens=servers["tokens"].round().astype("Int64"))
    return servers.dropna(axis="columns", how="all").rename(columns=str.capitalize)


def shares_by_server(verdict: Verdict) -> pd.DataFrame:
    """Tokens (else tools) by server and verdict, the largest server first."""
    table = verdict.table
    size = table["tokens"].fillna(1)
    server = table["server"].replace("", "(no server)")
    shares = size.groupby([server, table["verdict"]]).sum().unstack(fill_value=0)
    return shares.loc[shares.sum(axis=1).sort_values(ascending=False, kind="stable").index]


def draw_shares(shares: pd.DataFrame, unit: str) -> go.Figure:
    chart = charts.figure("Definition tokens (estimated)" if unit == "tokens" else "Tools")
    for verdict in (name for name in VERDICTS if name in shares):
        chart.add_bar(
            x=shares[verdict].to_numpy(),
            y=np.arange(len(shares)),
            orientation="h",
            name=verdict,
            marker_color=charts.VERDICT_COLOURS[verdict],
            hovertemplate=f"%{{x:,.0f}} {unit}",
        )
    chart.update_layout(barmode="stack", showlegend=True, legend_traceorder="normal")
    charts.name_rows(chart, shares.index)
    return chart


def _method(verdict: Verdict) -> list[Block]:
    basis, keep, scope, tools = verdict.basis, verdict.keep, verdict.scope, verdict.unused.tools
    weighing = (
        "It has task ids, so each task weighs the same."
        if scope.suite
        else "It has no task ids, so each episode weighs the same, and the retries of a request "
        "are taken for one task."
    )
    others = ["users"] * scope.new_users + ["weeks"] * scope.next_week
    groups = " and ".join(others)
    sentences = [
        f"The log has {count(basis.episodes, 'episode')} of {count(basis.tasks, 'task')}. "
        f"{weighing} {count(basis.episodes_without_calls, 'episode')} called no known tool, and "
        "count for nothing here. A good episode is one that succeeded or has no outcome. "
        f"{basis.success_rule}",
        "A sparse model of which tools the agent calls was fitted with an ever weaker penalty λ, "
        f"and tools were ranked by when they entered. The first {keep.size:,} are kept (λ = "
        f"{number(keep.lam)}); ranking by call frequency would give much the same list. Coverage "
        f"comes from five-fold cross-validation over {count(keep.tasks, 'task')}"
        + f", and from held-out {groups}" * bool(others)
        + ". The promise is the lowest end of a 95% Wilson interval with clustered errors.",
        f"Of {count(tools.tasks, 'task')} with a call, {percent(tools.singletons)} called a tool "
        f"that no other task did (the Good–Turing estimate). So at most {at_most(tools.bound)} of "
        f"new {scope.unit}s would call some never-called tool, and at most "
        f"{at_most(verdict.unused.servers.bound)} an idle server. Tools are dropped only where "
        f"that is within {percent(verdict.settings.risk)}"
        + f", and so is the like bound for new {groups}" * bool(others)
        + ". The risk ignores how much a rare task matters: pin any tool that must stay.",
        basis.outcome_note,
    ]
    if basis.simplified:
        sentences.append("The log is large, so the model used every episode but not its request.")
    return [Text(sentence) for sentence in sentences]


def tool_section(
    verdict: Verdict, tool: int, requests: pd.DataFrame, substitutes: Sequence[str]
) -> Section:
    row = verdict.table.iloc[tool]
    figures = [Metric("Calls", f"{row['calls']:,}"), Metric("Tasks", f"{row['tasks']:,}")]
    if pd.notna(row["errors"]):
        figures.append(Metric("Failed calls", f"{row['errors']:,}"))
    if pd.notna(row["last_used"]):
        figures.append(Metric("Last use", f"{row['last_used']:%Y-%m-%d}"))
    if pd.notna(row["tokens"]):
        figures.append(Metric("Tokens", number(row["tokens"])))
    names = {"task_text": "Request", "id": "Episode", "reward": "Outcome"}
    examples = requests.rename(columns=names).dropna(axis="columns", how="all")
    blocks: list[Block] = [Text(row["reason"]), Metrics(figures)]
    if row["notes"]:
        blocks.append(Text(row["notes"], "warning"))
    blocks += [Text(sentence) for sentence in substitutes]
    if len(examples):
        blocks.append(Table("Latest requests that used it", examples, private=["Request"]))
    if row["description"]:
        blocks.append(Code(row["description"]))
    return Section(f"{code(row['id'])}: {row['verdict']}", blocks)


def sections(study: Study) -> Sections:
    """The page, in reading order."""
    return {"Verdict": study.step(lambda s: verdict_section(s.resampled_verdict()))}


def tool_evidence(study: Study, tool: str) -> Section:
    """One tool's evidence, with its substitutes if those are known by now."""
    index, substitutes = tool_index(study.usage(), tool), study.step(type(study).substitutes)
    known = optional(substitutes) if substitutes.ready else None
    pairs = known.pairs if known else ()
    stand_ins = [pair.sentence for pair in pairs if index in (pair.first, pair.second)]
    return tool_section(study.verdict(), index, example_requests(study.usage(), index), stand_ins)
