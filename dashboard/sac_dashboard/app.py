"""The dashboard's frame: navigation, the shared bar, and the one place that shows errors."""

import streamlit as st

from sac_analysis.errors import Lacks, SacError
from sac_dashboard import bar, state, widgets
from sac_dashboard.text import markdown

GROUPS = {
    "": ["Data"],
    "Decide": ["Verdict", "Router", "Compare"],
    "Diagnose": ["Path", "Stability", "Conditions", "Value", "Belief", "Structure", "Drift", "Lab"],
}
STYLE = """<style>
.stMainBlockContainer { max-width: 78rem; padding-top: 4rem }
[data-testid=stSidebarHeader]::before { content: "SAC"; font-size: 1.5rem; font-weight: 700 }
[data-testid=stCaptionContainer] { opacity: 0.75 }
</style>"""

st.set_page_config(page_title="SAC", page_icon="✂️", layout="wide", initial_sidebar_state=200)
st.html(STYLE)
page = st.navigation(
    {
        group: [
            st.Page(f"views/{title.lower()}.py", title=title, default=title == "Verdict")
            for title in titles
        ]
        for group, titles in GROUPS.items()
    },
    expanded=True,
)
try:
    state.write_address()
    bar.draw()
    page.run()
    widgets.chosen_tool()
except SacError as error:
    (st.info if isinstance(error, Lacks) else st.error)(markdown(str(error)))
