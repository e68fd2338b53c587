"""Uploading a log: the files, any question that reading asks, and the result."""

from __future__ import annotations

import uuid
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any

import streamlit as st

from sac_analysis.errors import SacError
from sac_analysis.logs import limits
from sac_analysis.logs.files.sources import uploaded
from sac_analysis.logs.inputs import headers_in
from sac_analysis.logs.options import Ambiguous, Options
from sac_analysis.logs.records import SourceFile
from sac_analysis.logs.store.datasets import Imported, datasets, free_name, import_dataset
from sac_analysis.logs.tables.columns import OTHER_NAMES, candidates
from sac_analysis.scan import find_agents
from sac_analysis.words import code, listing
from sac_dashboard import jobs, state
from sac_dashboard.text import markdown

Files = dict[str, list[SourceFile]]
NEITHER = "(none)"


@dataclass
class Form:
    """One filling-in of the form. A new ``key`` empties its widgets."""

    key: str = field(default_factory=lambda: uuid.uuid4().hex)
    answers: Options = field(default_factory=Options)
    job: tuple[str, Callable[[], Imported]] | None = None
    problem: SacError | None = None
    in_use: bool = False
    scanning: bool = False  # the job reads this computer's transcripts
    last: Imported | None = None  # what the form before this one saved

    def forget(self) -> None:
        """What was asked and answered was about other files."""
        self.answers, self.problem, self.job, self.last = Options(), None, None, None
        self.in_use = True


def draw() -> None:
    form: Form = st.session_state.setdefault("import_form", Form())
    result = st.container()  # Always there, so that the form below keeps its state.
    if form.last and form.last.dataset.name == state.dataset():
        result.success(markdown(form.last.sentence))
        ways = result.container(horizontal=True)
        if ways.button("See what to fix", type="primary", key="see_findings"):
            st.switch_page("views/overview.py")
        if ways.button("See the verdict", key="see_verdict"):
            st.switch_page("views/verdict.py")
    _on_this_computer(form)
    with st.expander("Add a log", expanded=form.in_use or not state.dataset()):
        files = _uploads(form)
        if any(files.values()):
            _ask(form, files)
        else:
            form.problem = None
    if form.job:
        _follow(form, *form.job)


def _on_this_computer(form: Form) -> None:
    """One click reads a coding agent's transcripts, or what is new in them, and opens Overview."""
    if not (agents := find_agents()):
        return
    with st.container(horizontal=True, vertical_alignment="center", key="scan"):
        st.caption("Transcripts on this computer:", width="content")
        for agent in agents:
            where = markdown(listing(agent.folders))
            if st.button(f"Scan {agent.name}", help=where, disabled=bool(form.job)):
                form.job, form.scanning = (f"import_{uuid.uuid4().hex}", agent.save), True
    if form.scanning and form.problem:
        st.error(markdown(f"{form.problem} Nothing was saved."))
        form.scanning, form.problem = False, None


def _uploads(form: Form) -> Files:
    def upload(role: str, label: str, hint: str) -> list[SourceFile]:
        chosen = st.file_uploader(
            label, accept_multiple_files=True, key=f"{role}_{form.key}", on_change=form.forget
        )
        st.caption(hint)
        return [uploaded(file.name, file.getvalue()) for file in chosen]

    slots = {
        "traces": (
            "Traces",
            "A table with a row for each call (`episode_id`, `tool`), an export from a tracing "
            "service, or transcripts. Several files or a zipped folder will do.",
        ),
        "catalog": (
            "Tool catalog (optional)",
            "The tools on offer: an MCP `tools/list` result, a `tools` array, or a CSV of names.",
        ),
        "offered": ("Offered tools (optional)", "Which episodes saw which tools, if not all."),
        "outcomes": ("Outcomes (optional)", "`episode_id` and `reward`, if scored elsewhere."),
    }
    files = {}
    for column, (role, words) in zip([*st.columns(2), *st.columns(2)], slots.items(), strict=True):
        with column, st.container(key=f"upload_{role}"):
            files[role] = upload(role, *words)
    st.caption(
        f"Nothing leaves this computer. For a file over {limits.size(limits.UPLOAD_BYTES)}, "
        "use `sac import`."
    )
    return files


def _ask(form: Form, files: Files) -> None:
    traces = files["traces"]
    options = _options(form, traces) if traces else Options()
    with st.container(horizontal=True, vertical_alignment="bottom"):
        # Without traces, the files are meant for the open dataset.
        default = free_name(traces[0].name) if traces else state.dataset()
        name = st.text_input("Dataset name", default, key=f"name_{form.key}_{default}").strip()
        keep = bool(traces) and st.checkbox(
            "Keep arguments and results", key=f"content_{form.key}",
            help="Runs then show their values. They stay on this computer, credentials masked.",
        )  # fmt: skip
        options = replace(options, keep_content=keep)
        clicked = st.button("Import", type="primary", key="import", disabled=bool(form.job))
    if name in [dataset.name for dataset in datasets()]:
        st.caption(markdown(f"This adds to {code(name)}."))
    if isinstance(form.problem, Ambiguous):
        if (choice := _pick(form, form.problem)) is not None:
            # One who has to name a column may want to name others, such as the outcome.
            clicked = form.problem.option != "columns"
            form.answers, form.problem = form.answers.answering(form.problem, choice), None
            if not clicked:
                st.rerun()
    elif form.problem:
        st.error(markdown(f"{form.problem} Nothing was saved."))
    if clicked:
        columns = {**form.answers.columns, **options.columns}
        score = options.score if form.answers.score is None else form.answers.score
        chosen = asdict(replace(options, columns=columns, score=score, dates=form.answers.dates))
        others: dict[str, Any] = {role: files[role] for role in files if role != "traces"}
        work = partial(import_dataset, traces, name, **others, **chosen)
        form.job, form.problem = (f"import_{uuid.uuid4().hex}", work), None
        st.rerun()


def _options(form: Form, traces: list[SourceFile]) -> Options:
    headers = _headers(traces)
    unclear = bool(headers) and not {"episode_id", "tool"} <= set(candidates(headers, {}))
    with st.expander("Columns, outcome and dispatchers", unclear or bool(form.answers.columns)):
        columns = _mapping(form, headers) if headers else {}
        left, middle, right = st.columns(3)
        score = left.text_input(
            "The score that is the outcome", key=f"score_{form.key}",
            help="For traces that have several scores.",
        )  # fmt: skip
        tool = middle.text_input("A tool that runs other tools", key=f"dispatcher_{form.key}")
        argument = right.text_input("Its argument that names them", key=f"argument_{form.key}")
    dispatch = {tool.strip(): argument.strip()} if tool and argument else {}
    return Options(columns, score.strip() or None, dispatch)


def _mapping(form: Form, headers: list[str]) -> dict[str, str]:
    """A picker for each of our columns, which shows what would be used if it is left alone."""
    found, columns = candidates(headers, form.answers.columns), {}
    st.caption("Check which column is the outcome (`reward`) and the `server`, then press Import.")
    with st.container(horizontal=True):
        for ours in OTHER_NAMES:
            theirs = st.selectbox(
                f"`{ours}`",
                [*headers, NEITHER],
                index=None,
                placeholder=" or ".join(headers[i] for i in found.get(ours, ())) or NEITHER,
                key=f"column_{ours}_{form.key}",
                on_change=setattr,
                args=(form, "problem", None),
                width=215,
            )
            if theirs:
                columns[ours] = "" if theirs == NEITHER else theirs
    return columns


def _headers(traces: list[SourceFile]) -> list[str]:
    files = [(file.name, file.size) for file in traces]
    if st.session_state.get("import_headers", (None,))[0] != files:
        st.session_state["import_headers"] = files, headers_in(traces)
    headers: list[str] = st.session_state["import_headers"][1]
    return headers


def _pick(form: Form, asked: Ambiguous) -> str | None:
    st.warning(markdown(asked.question))
    with st.container(horizontal=True, vertical_alignment="bottom", key="import_question"):
        choice = st.selectbox(
            markdown(f"Use as {code(asked.column)}") if asked.column else "Use",
            asked.choices,
            index=None,
            format_func=lambda choice: choice or NEITHER,
            key=f"answer_{asked.option}_{asked.column}_{form.key}",
        )
        confirmed = st.button("Continue", key="continue", disabled=choice is None)
    return choice if confirmed else None


def _follow(form: Form, key: str, work: Callable[[], Imported]) -> None:
    try:
        imported = jobs.run(key, work, "Importing")
    except SacError as error:
        form.job, form.problem = None, error
        st.rerun()
    if imported:
        state.choose_dataset(imported.dataset.name)
        st.session_state["import_form"] = Form(last=imported)
        if form.scanning:
            st.switch_page("views/overview.py")
        st.rerun()
