"""Would another week of logs give the same list? Does the agent repeat itself?"""

from sac_analysis.report.pages import stability
from sac_dashboard import state, widgets

widgets.heading("How stable are the agent and the list?")
widgets.answers(stability.sections(state.current_study()))
