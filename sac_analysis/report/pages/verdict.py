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
from sac_analysis.verdict.reasons import example_requests, tool_index
from sac_analysis.verdict.savings import Saving
from sac_analysis.verdict.unused import Doubt
from sac_analysis.verdict.verdict import VERDICTS, Verdict
from sac_analysis.words import code, count, listing, number, percent, unmarked

if TYPE_CHECKING:
    from sac_analysis.study import Study

MOST_FLAGS = 4
MOST_RISK = 0.25  # a higher one is never suggested, though it can be set
WIDE = 0.2  # a coverage interval wider than this makes the list a first guess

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
    what = "definition tokens" if saving.unit == "tokens" else "tools loaded"
    proviso = (
        "" if verdict.client or verdict.savings[-1].after == saving.after else " with deferral"
    )
    return f"{split}: {percent(saving.share)} fewer {what}{proviso}."


def _safety(verdict: Verdict) -> str:
    counts = verdict.counts
    if counts["drop"]:
        return f"At most {percent(verdict.drop_risk)} of new tasks would miss a dropped tool."
    if counts["unknown"]:
        return "The log cannot yet show that anything is safe to drop."
    if not verdict.basis.has_catalog:
        return "Without a catalog, unused tools cannot be seen."
    return "There is nothing to drop." if len(verdict.keep.pinned) else "No tool goes unused."


def trust(verdict: Verdict) -> str:
    """One line, resting on the coverage interval, the drop bound and selection stability."""
    coverage = verdict.coverage
    if verdict.keep.tasks < 2:
        return "How far to trust it: there was no other task to check the keep list on."
    rough = coverage.high - coverage.low > WIDE or not verdict.reachable
    clauses = [
        f"{'treat the keep list as a first guess. ' if rough else ''}"
        f"{'From' if rough else 'from'} {count(verdict.keep.tasks, 'task')} with a good run, the "
        f"kept tools serve at least {percent(coverage.low)} of such runs"
    ]
    if verdict.counts["drop"]:
        clauses.append(f"at most {percent(verdict.drop_risk)} of tasks want a dropped one")
    stability = verdict.stability.rstrip(".")
    ending = f". {stability[:1].upper()}{stability[1:]}." if stability else "."
    return f"How far to trust it: {', and '.join(clauses)}{ending}"


def advice(verdict: Verdict) -> list[Text]:
    warnings = [*_hard_cut(verdict), *verdict.warnings, *_flagged(verdict)]
    notices = [*_list_advice(verdict), *_unknown_advice(verdict)]
    asides = []
    if len(stray := verdict.off_catalog.table):
        asides.append(
            f"{count(stray['calls'].sum(), 'call')} went to {count(len(stray), 'name')} outside "
            f"the catalog, such as {code(stray['id'].iloc[0])}, listed apart."
        )
    if (offered := verdict.table["offered_share"].sum()) < 0.9 * len(verdict.table):
        asides.append(
            f"A request is offered about {offered:,.0f} of the {len(verdict.table):,} tools, and "
            "the figures per request count only those."
        )
    if verdict.counts["drop"]:
        asides.append(
            "The risk assumes that new tasks resemble logged ones, and ignores how much a rare "
            "task matters: pin any tool that must stay."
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
            "New tasks often need a tool that no earlier one did: even keeping every tool that "
            f"good runs have called would cover only {percent(keep.best_coverage)}. So let your "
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
    if verdict.client and saving.kind != CAN_DEFER and verdict.counts["defer"]:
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
    """The risk at which thin evidence would let more tools go, and how many; if moderate."""
    unused = verdict.unused
    thin = _held_by(verdict, Doubt.THIN) | _held_by(verdict, Doubt.SELDOM_OFFERED)
    needed = unused.risk_needed[thin & ~unused.maybe_new]
    if not len(needed) or needed.min() >= MOST_RISK:
        return None
    risk = math.floor(1000 * needed.min() + 1) / 1000
    return risk, int((needed <= risk).sum())


def unconfirmed_servers(verdict: Verdict) -> list[str]:
    """Idle servers that could go if the user says that they were on offer."""
    return verdict.table.loc[_held_by(verdict, Doubt.MAYBE_NEW), "server"].unique().tolist()


def blocked_by_off_catalog(verdict: Verdict) -> bool:
    return bool(_held_by(verdict, Doubt.OFF_CATALOG).any())


def command_line(verdict: Verdict) -> list[Text]:
    """The options that follow the advice, for readers who have no buttons."""
    accept = risk_to_accept(verdict)
    ways = {
        "`--catalog FILE` adds a catalog": not verdict.basis.has_catalog,
        "`--alias LOGGED=ID` maps a name, and `--dismiss-off-catalog` dismisses the rest": (
            blocked_by_off_catalog(verdict)
        ),
        "`--offered-throughout` says that all was always on offer": unconfirmed_servers(verdict),
        "`sac router` builds the Router": needs_router(verdict),
    }
    found = [way for way, applies in ways.items() if applies]
    if accept:
        found.append(f"`--risk {accept[0]:g}` accepts that risk")
    return [Text(f"On the command line, {'; '.join(found)}.", "aside")] if found else []


def _held_by(verdict: Verdict, doubt: Doubt) -> np.ndarray:
    return (verdict.unused.doubt == doubt) & (verdict.table["verdict"] == "unknown").to_numpy()


def _unknown_advice(verdict: Verdict) -> list[str]:
    held = {doubt: int(_held_by(verdict, doubt).sum()) for doubt in Doubt}
    found, accept = [], risk_to_accept(verdict)
    if held[Doubt.OFF_CATALOG]:
        found.append(
            f"Nothing is dropped, because {percent(verdict.off_catalog.task_share)} of tasks made "
            "calls that match no catalog tool and did not fail. If those are catalog tools spelt "
            "another way, map them; if not, dismiss them."
        )
    if held[Doubt.THIN]:
        found.append(
            f"{count(held[Doubt.THIN], 'tool')} went uncalled, but "
            f"{count(verdict.unused.tools.tasks, 'task')} cannot prove them unused. "
            f"It would take at least {count(_rounded(verdict.more_tasks), 'more task')}"
            + (f", or accepting a risk of {percent(accept[0])}." if accept else ".")
        )
    if held[Doubt.SELDOM_OFFERED]:
        found.append(
            f"{count(held[Doubt.SELDOM_OFFERED], 'uncalled tool')} had too few chances: each must "
            f"be on offer in {count(verdict.unused.tasks_to_offer, 'task')} before it can go."
        )
    if servers := unconfirmed_servers(verdict):
        found.append(
            f"Nothing on {listing(servers)} was called, but the log does not show since when "
            f"that was on offer. If it always was, say so, and "
            f"{count(held[Doubt.MAYBE_NEW], 'more tool')} can be dropped."
        )
    if hidden := held[Doubt.MENTIONED] + held[Doubt.NAMESAKE] + held[Doubt.UNSCANNED]:
        found.append(
            f"{count(hidden, 'tool')} may be in use under another name or through another tool, "
            "and will not be dropped. The table gives each reason."
        )
    return found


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
    unit, with_calls = verdict.savings[0].unit, verdict.unused.tools.tasks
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
    if len(stray := verdict.off_catalog.table):
        names = {"id": "Name", "calls": "Calls", "failed": "Failed", "nearest": "Nearest real name"}
        title = f"{count(len(stray), 'name')} outside the catalog"
        blocks.append(Details(title, [Table("", stray.rename(columns=names))]))
    blocks.append(Details("How this was decided", _method(verdict)))
    return Section("Each tool, and why", blocks)


def _figures(verdict: Verdict) -> Metrics:
    coverage, counts = verdict.coverage, verdict.counts
    items = [_saving(saving, verdict.client) for saving in verdict.savings]
    served = Metric(
        "Coverage",
        percent(coverage.estimate),
        f"Good episodes in new tasks that need only kept tools; at least {percent(coverage.low)}",
    )
    if verdict.keep.tasks < 2:
        served = Metric("Coverage", "Unknown", "It takes more than one task")
    risk = Metric(
        "Risk of a missing tool",
        f"≤ {percent(verdict.drop_risk)}" if counts["drop"] else "None",
        "Share of new tasks, at 95% confidence" if counts["drop"] else "Nothing is dropped",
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
    basis, keep, tools = verdict.basis, verdict.keep, verdict.unused.tools
    sentences = [
        f"The log has {count(basis.episodes, 'episode')} of {count(basis.tasks, 'task')}. "
        f"{count(basis.episodes_without_calls, 'episode')} called no catalog tool, and count for "
        "nothing here. Runs of one task count as one piece of evidence. A good episode is one that "
        f"succeeded or has no outcome. {basis.success_rule}",
        "A sparse model of which tools the agent calls was fitted with an ever weaker penalty λ, "
        f"and tools were ranked by when they entered. The first {keep.size:,} are kept (λ = "
        f"{number(keep.lam)}). Coverage comes from five-fold cross-validation over "
        f"{count(keep.tasks, 'task')}, and the promise is the lower end of a 95% Wilson "
        "interval. For a fixed list this ranking "
        "is much like ranking by call frequency, and no gain over that is claimed.",
        f"Of {count(tools.tasks, 'task')} with a call, {tools.alone:,} called a tool that no other "
        f"task did. From that, at most {percent(tools.bound)} of new tasks would call some "
        f"never-called tool, and at most {percent(verdict.unused.servers.bound)} an idle server. "
        f"Tools are dropped only where that is within {percent(verdict.settings.risk)}.",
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
