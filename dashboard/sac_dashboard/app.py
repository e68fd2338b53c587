"""The dashboard's frame: navigation, the shared bar, and the one place that shows errors."""

import streamlit as st

from sac_analysis.errors import Lacks, SacError
from sac_dashboard import bar, links, state
from sac_dashboard.text import markdown

GROUPS = {
    "": ["Overview", "Data"],
    "Diagnose": ["Runs", "Stability", "Value", "Belief"],
    "Act": ["Verdict", "Router", "Compare"],
    "The model": ["Path", "Conditions", "Lab"],
}
STYLE = """<style>
.stMainBlockContainer { max-width: 78rem; padding-top: 4rem }
[data-testid=stSidebarHeader]::before { content: "SAC"; font-size: 1.5rem; font-weight: 700 }
[data-testid=stMain] a:has(> code) {
  text-decoration: underline 1px rgb(43 127 195 / 35%); text-underline-offset: 0.3em
}
:has(> [class*=st-key-script]) { display: none }
[data-testid=stCaptionContainer] { opacity: 0.8 }
[data-testid=stMain] [data-testid=stPageLink] a { background: none; padding: 0 }
[data-testid=stMain] [data-testid=stPageLink] p { color: #2b7fc3; font-weight: 600 }
[data-testid=stMetric] :is(div, p) { white-space: normal }
[class*=st-key-matrix] [data-testid=stFullScreenFrame] { min-width: 54rem }
[class*=st-key-matrix] [data-testid=stElementContainer] { overflow: auto hidden }
@media (max-width: 640px) {
  .stMainBlockContainer h1 { font-size: 1.4rem }
  .stMainBlockContainer h3 { font-size: 1.15rem }
  [data-testid=stMetricValue] p { font-size: 1.25rem }
  .st-key-dataset_picker { width: 8rem; flex: 1 1 8rem }
  [class*=st-key-metrics] [data-testid=stColumn] { min-width: calc(50% - 1rem) }
  [class*=st-key-card] > * { flex: 1 1 100%; width: 100% }
  [class*=st-key-worth] { flex-flow: row wrap; align-items: baseline; column-gap: 0.6rem }
  [class*=st-key-worth] > * { width: auto }
}
</style>"""

st.set_page_config(page_title="SAC", page_icon="✂️", layout="wide", initial_sidebar_state=200)
st.html(STYLE)
page = st.navigation(
    {
        group: [
            st.Page(f"views/{title.lower()}.py", title=title, default=title == "Overview")
            for title in titles
        ]
        for group, titles in GROUPS.items()
    },
    expanded=True,
)
try:
    with st.container(key="script_address"):
        state.write_address()
    links.start()
    bar.draw()
    page.run()
except SacError as error:
    (st.info if isinstance(error, Lacks) else st.error)(markdown(str(error)))
