"""Did my change help? Did anything change?"""

from datetime import timedelta

import streamlit as st

from sac_analysis.cache import optional
from sac_analysis.compare.comparison import Comparison, Held
from sac_analysis.compare.sides import TIME, comes_after, likely_sides, splitting_labels
from sac_analysis.logs.store.datasets import datasets
from sac_analysis.report.blocks import Section
from sac_analysis.report.pages import drift
from sac_analysis.report.pages.compare import compare_section
from sac_analysis.study import Study
from sac_dashboard import downloads, jobs, state, widgets

# A label and two of its values; or another study, and whether that is side A.
Sides = tuple[str, str, str] | tuple[Study, bool]
SIDES = {"before": "Before (A)", "after": "After (B)"}
WIDTH = 220
ONLINE = "Learning online"


def two_values(study: Study, label: str, values: list[str]) -> Sides | None:
    likely = study.step(lambda s, name: likely_sides(s.log, name), label)()
    a, b = (
        st.selectbox(
            title, values, values.index(value), lambda text: text or "(none)", width=WIDTH,
            key=state.key_for(side, label, values, likely), **state.REMEMBERED,
        )
        for (side, title), value in zip(SIDES.items(), likely, strict=True)
    )  # fmt: skip
    return (label, a, b) if a != b else None


def two_periods(study: Study) -> Sides:
    times = study.log.episodes["time"].dropna()
    first, last = times.iloc[0].floor("min"), times.iloc[-1].ceil("min")
    middle = times.iloc[len(times) // 2].floor("D" if last - first > timedelta(7) else "min")
    likely = max(middle, first + timedelta(minutes=1)).tz_localize(None).to_pydatetime()
    start = st.datetime_input(
        "B starts at (UTC)",
        likely,
        width=WIDTH,
        key=state.key_for("from", first, last),
        **state.REMEMBERED,
    )
    moment = start.isoformat(timespec="minutes").removesuffix("T00:00")
    return TIME, f"..{moment}", f"{moment}.."


def two_datasets(study: Study, saved: list[str], others: list[str]) -> Sides:
    """``saved`` names all datasets, the latest import first."""
    name = st.selectbox("Other dataset", others, width=WIDTH, key="with", **state.REMEMBERED)
    other = state.study_of(name).where(state.filters())
    imported_later = state.dataset() in saved[: saved.index(name)]
    swapped = st.toggle(
        "Swap before and after",
        key=state.key_for("swap", state.dataset(), name),
        **state.REMEMBERED,
    )
    return other, comes_after(study.log, other.log, imported_later) != swapped


def choose_sides(study: Study) -> Sides | None:
    labels = study.step(lambda s: splitting_labels(s.log))()
    saved = [dataset.name for dataset in datasets()]
    others = [name for name in saved if name != state.dataset()]
    ways = {("label", label): label for label in labels}
    if study.log.episodes["time"].notna().any() and TIME not in study.log.labels:
        ways["periods", ""] = "Two periods"
    if others:
        ways["datasets", ""] = "Another dataset"
    if not ways:
        return None
    # Another dataset may be another agent, and a domain is other tasks: neither need be a change.
    unasked = (way not in (("datasets", ""), ("label", "domain")) for way in ways)
    first = next((place for place, fair in enumerate(unasked) if fair), None)
    way = st.selectbox(
        "Compare by",
        list(ways),
        first,
        ways.__getitem__,
        width=WIDTH,
        key=state.key_for("by", state.dataset()),
        **state.REMEMBERED,
    )
    if way is None:
        return None
    if way[0] == "label":
        return two_values(study, way[1], labels[way[1]])
    return two_periods(study) if way[0] == "periods" else two_datasets(study, saved, others)


def choose_held(comparison: Comparison) -> Held:
    """By default, labels in which the sides differ are held to the values that both have."""
    unfair = {m.label: m.shared for m in comparison.unfair}
    choices: dict[str, Held] = {"Nothing": {}}
    if unfair:
        choices = {f"{', '.join(unfair)}: those on both sides": dict.fromkeys(unfair), **choices}
    for label, values in ({k: list(v) for k, v in comparison.groups.items()} | unfair).items():
        choices |= {f"{label}: {value or '(none)'}": {label: value} for value in values}
    if len(choices) == 1:
        return {}
    key = state.key_for("hold", choices)
    return choices[
        st.selectbox("Hold fixed", list(choices), width=280, key=key, **state.REMEMBERED)
    ]


def compared(study: Study, sides: Sides, held: Held) -> Comparison:
    if len(sides) == 3:
        return study.compare(*sides, held)
    other, is_before = sides
    return other.compare_with(study, held) if is_before else study.compare_with(other, held)


def section(study: Study, sides: Sides, held: Held) -> Section:
    return compare_section(study.step(compared, sides, held)(), False)


def two_sides(study: Study) -> None:
    controls = st.container(horizontal=True, vertical_alignment="bottom")
    with controls:
        sides = choose_sides(study)
    if sides is None:
        st.info(
            "A comparison needs two different sides: two values of a label such as `variant`, two "
            "periods of a log with a `timestamp`, or a second dataset from the Data page. It then "
            "shows whether the outcome changed by more than noise, and which tools moved."
        )
    elif overall := jobs.result(study.step(compared, sides, {}), "Comparing"):
        with controls:
            held = choose_held(overall)
        widgets.answer(study.step(section, sides, held), "Comparison")


def over_time(study: Study) -> None:
    sections = drift.sections(study)
    online = sections.pop(ONLINE, None)
    if widgets.answers(sections) and online and optional(study.changes):
        if optional(study.verdict_since_change):
            downloads.draw_for(study, Study.verdict_since_change, "since-change-")
        widgets.answers({ONLINE: online}, first=False)


widgets.heading("Did my change help? Did anything change?")
tabs = st.tabs(["Two sides", "Drift"], key="tab", on_change="rerun", bind="query-params")
for tab, draw in zip(tabs, (two_sides, over_time), strict=True):
    if tab.open:
        with tab:
            draw(state.current_study())
