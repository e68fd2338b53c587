"""Sentences as Streamlit Markdown that shows exactly what they say."""

from sac_analysis.report.markdown import inline


def markdown(sentence: str) -> str:
    # Streamlit rewrites this prefix even inside a code span; a zero-width space stops it.
    return inline(sentence).replace(":material/", ":\u200bmaterial/")
