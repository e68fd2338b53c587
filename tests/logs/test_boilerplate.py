"""A wrapper's fixed text is not the user's request."""

import pandas as pd
import pytest

from sac_analysis import read
from tests.logs.formats.reading import file_of, steps
from tests.logs.formats.writers import Run, chat_messages

RULES = "You work inside Studio, an app that runs many agents side by side.\n" * 3
ASKED = [f"{verb} the {thing}" for verb in ("Fix", "Test", "Ship") for thing in ("parser", "page")]


def requests_in(first_messages):
    ids = range(len(first_messages))
    log = read(pd.DataFrame({"episode_id": ids, "tool": "a", "task_text": first_messages}))
    return sorted(log.episodes["task_text"]), log.notes


@pytest.mark.parametrize(
    "template", [RULES + "{}", "{}\n" + RULES.strip(), RULES + "{}\n" + RULES + "."]
)
def test_lines_that_most_first_messages_share_are_left_out(template):
    found, notes = requests_in([*map(template.format, ASKED), "Hello"])
    assert found == sorted([*ASKED, "Hello"])
    assert any("not taken as part of the request" in note for note in notes)


@pytest.mark.parametrize(
    "first_messages",
    [
        [f"Please do this:\n{asked}" for asked in ASKED],
        [RULES + "Go."] * 9,
        [RULES + asked for asked in ASKED[:3]] + ASKED,
    ],
)
def test_a_short_opening_a_scheduled_prompt_and_a_minoritys_template_stay(first_messages):
    assert requests_in(first_messages)[0] == sorted(first_messages)


def test_after_a_fixed_first_message_the_next_is_the_request():
    records = []
    for number, asked in enumerate(ASKED):
        messages = chat_messages(Run(number, steps("a"), RULES))
        messages[2:2] = [
            {"role": "assistant", "content": "Ready."},
            {"role": "user", "content": asked},
        ]
        records.append({"messages": messages})
    assert sorted(read(file_of(records)).episodes["task_text"]) == sorted(ASKED)
