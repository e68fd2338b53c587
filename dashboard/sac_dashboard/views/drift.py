"""Is the set of tools changing?"""

from sac_analysis.cache import optional
from sac_analysis.report.pages import drift
from sac_analysis.study import Study
from sac_dashboard import downloads, state, widgets

ONLINE = "Learning online"

widgets.heading("Is the set of tools changing?")
study = state.current_study()
sections = drift.sections(study)
online = sections.pop(ONLINE, None)
if widgets.answers(sections) and online and optional(study.changes):
    if optional(study.verdict_since_change):
        downloads.draw_for(study, Study.verdict_since_change, "since-change-")
    widgets.topic(ONLINE)
    widgets.answer(online, ONLINE)
