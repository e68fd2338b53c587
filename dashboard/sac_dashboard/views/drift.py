"""Is the set of tools changing?"""

from typing import cast

from sac_analysis.cache import Step
from sac_analysis.verdict.verdict import Verdict
from sac_dashboard import downloads, state, widgets

ONLINE = "Learning online"

widgets.heading("Is the set of tools changing?")
study = state.current_study()
sections = study.drift_sections()
online = sections.pop(ONLINE, None)
if widgets.answers(sections) and online and study.changes.optional():
    if study.verdict_since_change.optional():
        downloads.draw_for(cast(Step[Verdict], study.verdict_since_change), "since-change-")
    widgets.topic(ONLINE)
    widgets.answer(online, ONLINE)
