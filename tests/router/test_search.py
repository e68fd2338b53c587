import json
import random
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sac_analysis as sac
from sac_analysis.router.search import named, search
from sac_analysis.router.tools import Tools
from tests.router.conftest import without_history

IDS = [
    "web/search", "clock/time", "github/create_issue", "gitlab/create_issue", "sky/getWeather",
    "crm/get-user", "crm/get_user", "files/files.read_all", "My Notes/add note", "cn/查询天气",
    "shop/check_out", "docs/search", "audio/load",
]  # fmt: skip


def catalog(entries):
    return without_history(Tools([]).adding(entries, "", False))


def found(knowledge, query, most=5):
    everything = np.ones(len(knowledge.tools), dtype=bool)
    return [knowledge.tools.ids[j] for j in search(knowledge, query, None, everything, most)]


@pytest.fixture(scope="module")
def awkward():
    entries = [dict(zip(("server", "name"), key.split("/"), strict=True)) for key in IDS]
    # Its description repeats every name, so it wins wherever a name is not recognised.
    return catalog([{"name": "decoy", "description": " ".join(IDS * 9)}, *entries])


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        ("Search for the time of the real-time show, and/or search the web.", []),
        ("At checkout, check out https://example.com/search or src/time", []),
        ("Get weather reports, and create issue lists", []),
        ("Use the time tool.", ["clock/time"]),
        ("Try `time`, then mcp__web__search.", ["clock/time", "web/search"]),
        ("call create_issue!", ["github/create_issue", "gitlab/create_issue"]),
        ("Run gitlab/create_issue(title)", ["gitlab/create_issue"]),
        ("GETWEATHER, get_weather", ["sky/getWeather"]),
        ("get-user", ["crm/get-user"]),
        ("请用read_all读取", ["files/files.read_all"]),
        ("请用`查询天气`", ["cn/查询天气"]),
    ],
)
def test_a_message_names_only_what_cannot_be_prose(awkward, text, ids):
    assert [awkward.tools.ids[j] for j in named(awkward.tools, text)] == ids


def test_names_count_before_and_after_a_pasted_document(awkward):
    text = f"Use getWeather on {'words ' * 5000} check_out {'words ' * 5000} and then `time`."
    assert [IDS[j - 1] for j in named(awkward.tools, text)] == ["sky/getWeather", "clock/time"]


@pytest.mark.parametrize(
    ("query", "ids"),
    [
        ("time", ["clock/time"]),
        ("Use time to see how late it is", ["clock/time"]),
        ("select:time,get_user", ["clock/time", "crm/get_user"]),
        ("I need getweather and Time", ["sky/getWeather", "clock/time"]),
        ("create_issue on gitlab", ["gitlab/create_issue", "github/create_issue"]),
        ("please load time", ["clock/time"]),
        ("select:time,load", ["clock/time", "audio/load"]),
        ("github.create_issue", ["github/create_issue"]),
        ("github create_issue get_user", ["github/create_issue", "crm/get_user"]),
        ("mcp__docs__search", ["docs/search"]),
        ("My Notes/add note", ["My Notes/add note"]),
        ("mcp__My_Notes__add_note please", ["My Notes/add note"]),
        ("checkOut", ["shop/check_out"]),
        ("查询天气", ["cn/查询天气"]),
    ],
)
def test_tools_asked_for_by_name_come_first(awkward, query, ids):
    assert found(awkward, query)[: len(ids)] == ids


@pytest.mark.parametrize(
    "log", ["agentdojo", "workbench", "livemcpbench", "tau_bench", "toolbench"]
)
def test_real_tools_come_first_in_every_spelling(shared, log):
    knowledge = catalog(json.loads((shared / "logs" / log / "catalog.json").read_text())["tools"])
    tools = knowledge.tools
    for place in random.Random(0).sample(range(len(tools)), min(len(tools), 60)):
        key, name, server = tools.rows[place][:3]
        spellings = [
            key, name, tools.api_names[place], f"mcp__{server}__{name}", f"select:{name}",
            name.upper(), f"I want to use {name} to finish the job.", f"the '{name}' tool",
        ]  # fmt: skip
        assert [found(knowledge, query)[0] for query in spellings] == [key] * len(spellings)


@settings(max_examples=60, derandomize=True)
@given(st.text(), st.lists(st.booleans(), min_size=9, max_size=9))
def test_any_query_gets_five_allowed_tools(router, text, mask):
    allowed = [key for key, yes in zip(router.tools, mask, strict=True) if yes]
    for query in (text, f"{text} send_email audit"):
        ids = router.conversation(allowed).search(query)
        assert len(set(ids) & set(allowed)) == len(ids) == min(len(allowed), 5)


def test_history_cannot_crowd_out_a_tool_that_was_never_called(router):
    knowledge, everything = router.knowledge, np.ones(9, dtype=bool)
    heavy = replace(router.scoring, weights={k: 99 * v for k, v in router.scoring.weights.items()})
    context = knowledge.signals("please refund order")
    places = search(knowledge, "zip", context.weighted(heavy.weights), everything, 3)
    assert router.tools[places[0]] == "orders/refund_order"
    assert router.tools.index("files/compress") in places


def test_past_requests_and_the_conversation_help(router):
    chat = router.conversation()
    assert chat.search("write to the buyer")[0] == "mail/send_email"  # in no definition
    for request, key in [
        ("an email to the buyer", "send_email"),
        ("new in my inbox", "read_inbox"),
    ]:
        chat.request(request)
        assert chat.search("mail message")[0] == f"mail/{key}"


def test_a_router_of_format_1_searches():
    router = sac.load_router(Path(__file__).with_name("version_1.router"))
    assert [router.conversation().search(key)[0] for key in router.tools] == router.tools
