from sac_analysis.report.pages import structure
from sac_dashboard import state, widgets

widgets.heading("Which servers matter, and which tools go together?")
widgets.answers(structure.sections(state.current_study()))
