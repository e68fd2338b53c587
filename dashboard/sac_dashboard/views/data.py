"""Did you read my log correctly?"""

from sac_analysis.report.pages.data import data_section
from sac_dashboard import importing, saved, state, widgets

widgets.heading("Did you read my log correctly?")
importing.draw()
saved.draw()
saved.unreadable_files(state.whole_study().log)
widgets.answer(state.current_study().step(lambda s: data_section(s.log)), "Summing up the log")
saved.sql_box()
