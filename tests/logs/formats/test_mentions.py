import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sac_analysis.logs.formats.mentions import Mentions


def named(text, *names):
    mentions = Mentions(names)
    mentions.scan(text)
    return mentions.found()


@pytest.mark.parametrize(
    "text",
    [
        '{"tool": "get-weather"}',
        r'{"code": "import x\nget_weather()"}',
        r'"{\"code\": \"x\\ngetWeather()\"}"',
        r'"\u0022get-weather\u0022"',
        "mcp__sky__get-weather",
        "mcp_sky_get-weather",
        "sky_get_weather",
        "mcp-cli call sky/get-weather",
        {"calls": [{"name": "get-weather"}]},
    ],
)
def test_spellings(text):
    assert named(text, "sky/get-weather", "sky/get", "sky/weather") == {"sky/get-weather"}


def test_names_of_several_words_other_scripts_or_none():
    names = ["Get All", "All Get", "git.log", "天気", "café", "*"]
    text = json.dumps("Get All; git_log 天気 café *")
    assert named(text, *names) == {"Get All", "git.log", "天気", "café"}


def test_a_tool_defined_long_after_it_was_named():
    mentions = Mentions([])
    mentions.scan("late_tool")
    for batch in range(12):
        mentions.scan(" ".join(f"w{batch}x{n}" for n in range(40_000)))
    assert mentions.found(["late_tool", "w11x7", "absent"]) == {"late_tool", "w11x7"}


@given(st.lists(st.text("ab", min_size=1, max_size=30)), st.data())
def test_agrees_with_a_plain_search(words, data):
    names = [*words[::2], *(word[:-1] + "c" for word in words), *(word + "a" for word in words)]
    text = "".join(word + data.draw(st.sampled_from(' "(.,:/')) for word in words)
    assert named(text, *names) == set(names) & set(re.findall(r"\w+", text))
