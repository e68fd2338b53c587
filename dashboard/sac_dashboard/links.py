"""Every tool name and run id on a page opens it on the Runs page. The renderer finds them here."""

from __future__ import annotations

from collections.abc import Iterable
from urllib.parse import quote, urlencode

import pandas as pd
import streamlit as st

from sac_analysis.errors import SacError
from sac_analysis.logs.log import Log
from sac_analysis.report.blocks import holds_runs, names_runs
from sac_analysis.words import code, short_id, short_ids, spans, without_hints
from sac_dashboard import state
from sac_dashboard.text import markdown

RUNS = "views/runs.py"
OPENED = ("run", "other", "tool", "called", "wanted", "finding")  # what an address can open there
# Streamlit opens a Markdown link in a new tab. A step in the browser's history stays in this one.
_IN_THIS_TAB = """<script>
window.followsRunLinks ||= document.addEventListener("click", (event) => {
  const link = event.target.closest("a[href^='/runs?']");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  event.stopPropagation();
  history.pushState({}, "", link.href);
  dispatchEvent(new PopStateEvent("popstate"));
  document.querySelector("[data-testid=stMain]")?.scrollTo(0, 0);
}, true) ?? true;
</script>"""


def start() -> None:
    """Call once before a page is drawn. It follows a link that was just clicked in a table."""
    st.session_state.pop("linked_log", None)
    if target := st.session_state.pop("followed_link", None):
        st.switch_page(RUNS, query_params=parameters(**target))
    with st.container(key="script"):
        st.html(_IN_THIS_TAB, unsafe_allow_javascript=True)


def follow(**target: str) -> None:
    """A widget's callback that opens a run, a tool or a finding."""
    st.session_state["followed_link"] = target


def parameters(**target: str) -> dict[str, str]:
    """Those of the present address, such as the dataset, with another target."""
    return {name: text for name, text in st.query_params.items() if name not in OPENED} | target


def link(label: str, **target: str) -> str:
    """Markdown for a link to the Runs page. ``label`` is a sentence."""
    return f"[{markdown(label)}](/runs?{urlencode(parameters(**target), quote_via=quote)})"


def linked(sentence: str) -> str:
    """`markdown`, with links. Two runs in one sentence open side by side."""
    pieces = list(spans(without_hints(sentence)))
    names = [piece for piece, is_code in pieces if is_code]
    tools = _tools(names)
    runs = set(filter(_is_run, set(names) - tools.keys())) if names_runs(sentence) else set()

    def written(name: str) -> str:
        if name in tools:
            return link(code(short_id(name)), tool=tools[name])
        if name in runs:
            return link(code(name), **_beside(name, runs))
        return markdown(code(name))

    return "".join(written(piece) if is_code else markdown(piece) for piece, is_code in pieces)


def columns(frame: pd.DataFrame) -> dict[str, str]:
    """The columns whose cells are links, each with its kind: "tool" or "run"."""
    kinds = {}
    for name, column in frame.select_dtypes(["object", "string", "category"]).items():
        values = set(column.dropna().astype(str)) - {""}
        if holds_runs(str(name)):
            if values and _is_run(min(values)):
                kinds[name] = "run"
        elif values and set(_tools(values).values()) == values:
            kinds[name] = "tool"
    return kinds


def follow_cell(row: pd.Series, column: str, kinds: dict[str, str]) -> None:
    """Two runs in one row open side by side."""
    if kinds[column] == "tool":
        follow(tool=row[column])
    else:
        runs = row[[name for name, kind in kinds.items() if kind == "run"]].dropna()
        follow(**_beside(row[column], set(runs) - {""}))


def _beside(run: str, runs: set[str]) -> dict[str, str]:
    others = runs - {run}
    return {"run": run} | ({"other": others.pop()} if len(others) == 1 else {})


def _is_run(name: str) -> bool:
    """Among a million ids, comparing with one is far quicker than ``isin``."""
    return (log := _log()) is not None and bool((log.episodes["id"] == name).any())


def _tools(names: Iterable[str]) -> dict[str, str]:
    """The id of each of these that is a tool's id, or its short form."""
    if not (wanted := set(names)) or (log := _log()) is None:
        return {}
    tools = log.tools
    ids = tools["id"][tools["id"].isin(wanted) | tools["name"].isin(wanted)].tolist()
    meant = {short: tool for tool, short in short_ids(ids).items()} | {tool: tool for tool in ids}
    return {name: tool for name, tool in meant.items() if name in wanted}


def _log() -> Log | None:
    if "linked_log" not in st.session_state:
        try:
            st.session_state["linked_log"] = state.whole_study().log
        except SacError:  # The Data page still works when a dataset cannot be opened.
            st.session_state["linked_log"] = None
    log: Log | None = st.session_state["linked_log"]
    return log
