"""Sentences and code, shown exactly as they are."""

import streamlit as st

from sac_analysis.report.markdown import inline
from sac_analysis.words import without_hints

MOST_COLOURED = 20_000  # characters; highlighting more stalls the browser
MOST_LINES = 12  # of code, before it scrolls
# Streamlit's own button goes with its export of tables, which `server.config` has to turn off.
_COPY = """<button class="sac-copy" type="button">Copy</button>
<style>
[data-testid=stElementContainer]:has(.sac-copy) {
  position: absolute; top: 0.5rem; right: 1rem; width: auto; z-index: 1;
}
[data-testid=stVerticalBlock]:has(> div .sac-copy) { position: relative }
[data-testid=stVerticalBlock]:has(> div > div > .sac-copy) pre { padding-right: 4.5rem }
.sac-copy {
  color: white; background: #2b7fc3; border: 0; border-radius: 0.4rem; padding: 0.1rem 0.7rem;
  font-size: 0.85rem;
}
</style>
<script>
window.copiesCode ||= document.addEventListener("click", async ({target}) => {
  if (!target.matches(".sac-copy")) return;
  const code = target.closest("[data-testid=stVerticalBlock]").querySelector("code");
  await navigator.clipboard.writeText(code.textContent);
  target.textContent = "Copied";
  setTimeout(() => { target.textContent = "Copy"; }, 1500);
}) ?? true;
</script>"""


def markdown(sentence: str) -> str:
    # Streamlit rewrites this prefix even inside a code span; a zero-width space stops it.
    return inline(without_hints(sentence)).replace(":material/", ":\u200bmaterial/")


def code_block(text: str, language: str | None = None) -> None:
    """Code of any length, with a button that copies it."""
    with st.container():
        long = text.count("\n") > MOST_LINES
        coloured = language if len(text) <= MOST_COLOURED else None
        st.code(
            text, coloured, height=300 if long else "content", wrap_lines=not long or not language
        )
        st.html(_COPY, unsafe_allow_javascript=True)
