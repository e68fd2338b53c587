from sac_dashboard import state, widgets

widgets.heading("Which servers matter, and which tools go together?")
widgets.answers(state.current_study().structure_sections())
