"""Where does the agent go wrong? The address can open runs, a tool or a finding instead."""

import streamlit as st

from sac_analysis.cache import optional
from sac_analysis.diagnostics.runs.alignment import outcomes, reruns, worst_runs
from sac_analysis.errors import Lacks
from sac_analysis.report.blocks import Section, Text
from sac_analysis.report.pages import calls, drift, mistakes, runs
from sac_analysis.report.pages.verdict import tool_evidence
from sac_analysis.study import Study
from sac_analysis.words import code
from sac_dashboard import jobs, links, state, widgets

QUESTIONS = {
    "run": "What did the agent do?",
    "tool": "How is this tool used?",
    "finding": "What is the evidence?",
}


def listed(study: Study, tool: str | None = None) -> Section:
    return calls.listed_section(study.log, worst_runs(study.log, tool), tool)


def cell(study: Study, called: str, wanted: str) -> Section:
    for found in study.findings():
        if found.kind == "confusion" and found.tools[:2] == (called, wanted):
            return mistakes.finding_section(study.log, study.slips(), found)
    return mistakes.cell_section(study.log, study.slips(), called, wanted)


def finding(study: Study, key: str) -> Section:
    if found := mistakes.addressed(study.findings()).get(key):
        section = mistakes.finding_section(study.log, study.slips(), found)
        changes = optional(study.changes) if found.kind == "change" else None
        timeline = drift.changes_section(changes).blocks if changes and changes.found else ()
        return Section(section.answer, [*section.blocks, *timeline])
    raise Lacks("This log has no such finding. Overview lists those that it has.")


def picker(label: str, name: str, choices: dict[str, str], **target: str) -> None:
    """A box that opens the run that is chosen, typed or pasted in it."""
    key, chosen = f"pick_{name}", st.query_params.get(name)
    st.session_state[key] = chosen

    def follow() -> None:
        picked = st.session_state[key]
        links.follow(**target, **({name: picked} if picked else {}))

    st.selectbox(
        label, list(choices | ({chosen: choices.get(chosen, "")} if chosen else {})), None,
        lambda run: f"{run} ({choices[run]})" if choices.get(run) else run,
        key=key, on_change=follow, accept_new_options=True, placeholder=label,
        label_visibility="collapsed", width=420,
    )  # fmt: skip


def shown(study: Study, run: str, other: str | None) -> tuple[Section, dict[str, str]]:
    """With the other runs of its task, each with its outcome."""
    found = study.show(run, other)
    same_task = reruns(study.log, found.runs[0])
    choices = zip(
        study.log.episodes["id"].iloc[same_task], outcomes(study.log, same_task), strict=True
    )
    return calls.runs_section(found), dict(choices)


def open_runs(run: str, other: str | None) -> None:
    """Filters do not hide a run that is asked for by its id."""
    section, choices = state.whole_study().step(shown, run, other)()
    with top:
        picker("Set another run beside it…", "other", choices, run=run)
    # A key becomes a CSS class, and the style hides those that begin with "script".
    widgets.show(section, state.key_for("runs", run, other))


def open_tool(study: Study, tool: str) -> None:
    evidence = st.container()
    widgets.answer(study.step(listed, tool), f"Runs of {code(tool)}")
    with evidence:
        judged = optional(lambda: jobs.result(study.step(Study.verdict), "Working out the verdict"))
        if judged and (section := optional(lambda: tool_evidence(study, tool))):
            widgets.show(section, "evidence")
        if findings := optional(lambda: jobs.result(study.step(Study.findings), "Findings")):
            about = [
                Text(found.title, "warning", {"finding": key})
                for key, found in mistakes.addressed(findings).items()
                if tool in found.tools
            ]
            widgets.draw(about, "findings")


opened = {name: st.query_params[name] for name in links.OPENED if name in st.query_params}
asked = (question for name, question in QUESTIONS.items() if name in opened)
widgets.heading(next(asked, "Where does the agent go wrong?"))
if opened:
    top = st.container(horizontal=True, vertical_alignment="center")
    back = ("views/overview.py", "findings") if "finding" in opened else (links.RUNS, "runs")
    top.page_link(back[0], label=f"← All {back[1]}", query_params=links.parameters())
if "run" in opened:
    open_runs(opened["run"], opened.get("other"))
elif "tool" in opened:
    open_tool(state.current_study(), opened["tool"])
elif "finding" in opened:
    widgets.answer(state.current_study().step(finding, opened["finding"]), "Finding")
    if opened["finding"].startswith("loading"):
        top.page_link("views/value.py", label="Every way of loading, priced →")
elif "called" in opened:
    mixed = (opened["called"], opened.get("wanted", ""))
    widgets.answer(state.current_study().step(cell, *mixed), "Mix-up")
else:
    study = state.current_study()
    page = st.container()
    widgets.topic("Any run")
    picker("Open a run by its id…", "run", dict.fromkeys(study.log.episodes["id"].tail(200), ""))
    widgets.answer(study.step(listed), "Any run")
    with page:
        widgets.answers(runs.sections(study))
