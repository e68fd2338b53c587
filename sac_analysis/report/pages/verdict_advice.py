"""The Verdict in words: its headline, what it promises, and what to do next."""

from __future__ import annotations

import math

import pandas as pd

from sac_analysis.bill.savings import Saving
from sac_analysis.bill.ways import WORTH_CHANGING, takes_router
from sac_analysis.clients.client import CAN_DEFER, CANNOT_DEFER, Loading
from sac_analysis.clients.registry import CLIENTS
from sac_analysis.features.evidence import Scope
from sac_analysis.findings.loading import if_larger, share_range
from sac_analysis.report.blocks import Text
from sac_analysis.verdict.novelty import tasks_to_offer
from sac_analysis.verdict.unused import MAY_BE_IN_USE, Doubt, GroupRisk
from sac_analysis.verdict.verdict import NextDrop, Verdict
from sac_analysis.words import at_most, code, count, listing, percent

MOST_NAMED = 5
MOST_RISK = 0.25  # a higher one is never suggested, though it can be set
NOTICEABLE = 0.005  # of the bill
WIDE = 0.2  # a coverage interval wider than this makes the list a first guess

_NEWCOMERS = {"task": "New tasks", "user": "New users", "period": "Later weeks"}
ANSWERS = {  # by setting: what the user can tell SAC that the log does not
    "offered_throughout": "Those servers were always on offer",
    "same_users": "No other users will come",
    "typical": "This period is typical",
}


def headline(verdict: Verdict) -> str:
    """The `answer`, then its `promise`."""
    return f"{answer(verdict)} {promise(verdict)}".rstrip()


def answer(verdict: Verdict) -> str:
    """What to do, and what that saves."""
    counts = verdict.counts
    if verdict.keep.tasks < 2:
        return f"One task cannot show what new tasks need, so log more. {_split(verdict)}"
    gone = _servers(verdict).query("`drop` == tools")["server"].tolist()
    first = f"Switch off {listing(gone, MOST_NAMED)}. " * bool(gone)
    if not verdict.reachable and verdict.touched is None and len(verdict.table) > counts["keep"]:
        first += f"No fixed list reaches {percent(verdict.keep.target)} coverage. "
    return first + _split(verdict)


def _split(verdict: Verdict) -> str:
    counts, saving = verdict.counts, min(verdict.savings, key=lambda own: own.cost_after)
    builtins = int(verdict.table["builtin"].sum())
    keep = f"Keep {counts['keep']:,}" + f" ({builtins:,} built in)" * bool(builtins)
    defer = f"defer {counts['defer']:,}" + " (load on demand)" * bool(counts["defer"])
    split = f"{keep}, {defer}, drop {counts['drop']:,}"
    if verdict.keep.tasks < 2:  # no task was held out, so the list's saving would be hindsight
        return f"{split}."
    if verdict.pricing.bill.work.deferred.any():
        return split + _against_deferring_now(verdict)
    if _better_left_loaded(verdict):
        dearer, loaded = percent(_cost_of_deferring(verdict)), _left_loaded(verdict)
        return (
            f"{split}{_off_the_bill(loaded, ' by dropping alone')}. But deferring costs about "
            f"{dearer} more, so leave those tools loaded."
        )
    proviso = ""
    if verdict.savings[0].cost_after != verdict.savings[-1].cost_after:
        proviso = ", if your client can defer" if saving.kind == CAN_DEFER else " by dropping alone"
    return f"{split}{_off_the_bill(saving, proviso)}."


def _against_deferring_now(verdict: Verdict) -> str:
    """The rest of the answer, for an agent that already defers tools."""
    if (saving := verdict.savings[0]).cost_share <= -WORTH_CHANGING:
        return (
            f". But that costs about {percent(-saving.cost_share)} more than how you load them "
            "now. Value compares the ways of loading."
        )
    rest = f"{_off_the_bill(saving, '')}."
    if _better_left_loaded(verdict):
        dearer = percent(_cost_of_deferring(verdict))
        rest += f" But deferring costs about {dearer} more than loading those tools up front."
    return rest


def _off_the_bill(saving: Saving, proviso: str) -> str:
    """Empty where it is too small or unsure to state."""
    if saving.cost_share < WORTH_CHANGING or _may_reverse(saving):
        return ""
    return f": {share_range(saving.cost_share, saving.share_if_larger)} off the bill{proviso}"


def _may_reverse(saving: Saving) -> bool:
    """Whether larger prompts than those assumed would turn it into a clear loss."""
    return saving.cost_share > 0 and (saving.share_if_larger or 0) <= -WORTH_CHANGING


def promise(verdict: Verdict) -> str:
    """Whom the drop is safe for and what the log cannot have seen; or why nothing is dropped."""
    counts, scope = verdict.counts, verdict.scope
    unknown = f"{count(counts['unknown'], 'more tool')} went uncalled (unknown), but"
    if verdict.keep.tasks < 2:
        return ""
    if counts["drop"]:
        rest = f"{unknown} cannot go yet. " * bool(counts["unknown"])
        if verdict.drop_risk >= 1:
            return f"{rest}The log cannot show how often a dropped tool would be missed."
        return (
            f"{rest}At most {at_most(verdict.drop_risk)} of {future(scope)} would miss a dropped "
            f"tool. A tool used less than once in {_reach(verdict)} may look unused here."
        )
    if counts["unknown"] and scope.short:
        return f"{unknown} the log spans {_duration(scope)}, too short to drop anything."
    if counts["unknown"]:
        return f"{unknown} the log cannot yet show that anything is safe to drop."
    if not verdict.basis.has_catalog:
        return "Without a catalog, unused tools cannot be seen."
    return "There is nothing to drop." if len(verdict.keep.pinned) else "No tool goes unused."


def _servers(verdict: Verdict) -> pd.DataFrame:
    """The named servers, the largest first."""
    servers = verdict.servers[verdict.servers["server"] != ""]
    return servers.sort_values(["tokens", "tools"], ascending=False, kind="stable")


def about_servers(verdict: Verdict) -> str:
    """What the `answer` leaves unsaid of whole servers; "" where no server is named."""
    if (servers := _servers(verdict)).empty:
        return ""
    gone = servers["drop"] == servers["tools"]
    idle = (servers["calls"] == 0) & (servers["keep"] == 0) & ~gone
    sentences = []
    if gone.any():
        sentences.append(
            f"Switching off {count(gone.sum(), 'server')} drops "
            f"{count(servers['tools'][gone].sum(), 'tool')}."
        )
    if idle.any():
        sentences.append(
            f"Nothing was called on {listing(servers['server'][idle].tolist(), MOST_NAMED)}, but "
            "the log cannot yet show that switching off is safe."
        )
    return " ".join(sentences) or "No whole server can go."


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
    """What the figures do not show: a list that is only a guess, and its selection stability."""
    coverage, stability = verdict.coverage, verdict.stability.rstrip(".")
    vague = verdict.keep.tasks >= 2 and coverage.high - coverage.low > WIDE
    guess = vague and verdict.keep.basis != "cheapest"
    sentences = ["Treat the keep list as a first guess"] * guess + [stability] * bool(stability)
    return " ".join(f"{sentence[0].upper()}{sentence[1:]}." for sentence in sentences)


def advice(verdict: Verdict) -> list[Text]:
    warnings = [*_hard_cut(verdict), *verdict.warnings]
    notices = [*_list_advice(verdict), *_unknown_advice(verdict)]
    asides = []
    if flagged := verdict.table.loc[verdict.table["notes"] != "", "id"].tolist():
        asides.append(f"The table flags {listing(flagged)}; the findings say what to do.")
    if len(names := verdict.off_catalog.table):
        asides.append(
            f"{count(names['calls'].sum(), 'call')} went to {count(len(names), 'name')} outside "
            f"the catalog, such as {code(names['id'].iloc[0])}, listed apart."
        )
    shares = verdict.table["offered_share"]
    if (offered := shares.sum()) < 0.9 * len(shares):
        asides.append(
            f"A request is offered about {offered:,.0f} of the {len(shares):,} tools, and "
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


def _list_advice(verdict: Verdict) -> list[str]:
    keep, found, dearer = verdict.keep, [], _cost_of_deferring(verdict)
    if _no_list_will_do(verdict):
        rest = "So the keep list is the one that costs least, and the agent searches for the rest."
        found.append(
            f"{_NEWCOMERS[keep.held_out]} often need a tool that no earlier one did: keeping every "
            f"tool that good runs called would cover only {percent(keep.best_coverage)}."
            + f" {rest}"
            * (keep.basis == "cheapest" and dearer < NOTICEABLE)
            if verdict.touched is None
            else f"No fixed list reaches the {percent(keep.target)} target."
        )
        found[-1] += " Try the Router, which picks tools for each request." * needs_router(verdict)
    elif keep.basis == "cheapest":
        found.append("The keep list is the one that costs least, whatever its coverage.")
    elif keep.basis in ("budget", "lambda") and keep.coverage.estimate < keep.target:
        cause = "Your budget" if keep.basis == "budget" else "The λ that you picked"
        found.append(
            f"{cause} holds coverage at {percent(keep.coverage.estimate)}, under the "
            f"{percent(keep.target)} target."
        )
    saving, table = verdict.savings[0], verdict.table
    if dearer >= NOTICEABLE and not _better_left_loaded(verdict):
        found.append(
            f"Deferring these tools costs about {percent(dearer)} more than leaving them loaded, "
            "since each search is one more turn. Value compares the ways of loading."
        )
    elif dearer < NOTICEABLE and _may_reverse(saving):
        assumed = f"At assumed sizes, deferring costs {percent(saving.cost_share)} less."
        found.append(f"{assumed} {if_larger(saving.share_if_larger)}")
    if budget := verdict.settings.max_tokens:
        kept = table["tokens"][(table["verdict"] == "keep") & ~table["builtin"]].sum()
        if round(kept) != round(saving.after):
            found.append(
                f"Your budget of {count(budget, 'token')} counts the kept tools' whole "
                f"definitions, which take {kept:,.0f}. The figure above is what the client sends."
            )
    if verdict.client and saving.kind == CANNOT_DEFER and verdict.counts["defer"]:
        found.append(
            f"{CLIENTS[verdict.client].title} {saving.kind}, so only dropping saves anything."
        )
    return found


def _cost_of_deferring(verdict: Verdict) -> float:
    """The share that it adds to the bill, over dropping alone; 0 where the client has no choice."""
    if (saving := verdict.savings[0]).kind != CAN_DEFER:
        return 0.0
    return saving.cost_after / (_left_loaded(verdict).cost_after or 1) - 1


def _left_loaded(verdict: Verdict) -> Saving:
    """The saving by dropping alone."""
    if not verdict.client:
        return verdict.savings[1]
    return verdict.pricing.saving(verdict.table, Loading())


def _better_left_loaded(verdict: Verdict) -> bool:
    """Whether deferring clearly costs more, where the user has not asked for a shorter list."""
    asked = verdict.keep.basis in ("budget", "lambda")
    return not asked and _cost_of_deferring(verdict) >= WORTH_CHANGING


def _no_list_will_do(verdict: Verdict) -> bool:
    return not verdict.reachable and verdict.keep.tasks >= 2


def needs_router(verdict: Verdict) -> bool:
    """Whether no fixed list will do, loading on demand pays, and the client can run a router."""
    worth_trying = _no_list_will_do(verdict) and not _better_left_loaded(verdict)
    return worth_trying and takes_router(verdict.client)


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


def blocked_by_unreadable(verdict: Verdict) -> bool:
    return bool(verdict.held_by(Doubt.UNREADABLE).any())


def command_line(verdict: Verdict) -> list[Text]:
    """The options that follow the advice, for readers who have no buttons."""
    ways = {
        "`--catalog FILE` adds a catalog": not verdict.basis.has_catalog,
        "`--alias LOGGED=ID` maps a name, and `--dismiss-off-catalog` dismisses the rest": (
            blocked_by_off_catalog(verdict)
        ),
        "`sac inspect` names what could not be read": blocked_by_unreadable(verdict),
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
    elif unread := int(verdict.held_by(Doubt.UNREADABLE).sum()):
        found.append(
            f"Part of the log could not be read, and may call {count(unread, 'tool')} that the "
            "rest does not. Import it in another form, or say that it holds no such calls."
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
