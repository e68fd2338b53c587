"""Would other tasks give the same list?"""

from sac_analysis.report.pages import stability
from sac_dashboard import state, widgets

widgets.heading("Would other tasks give the same list?")
widgets.answers(stability.sections(state.current_study()))
