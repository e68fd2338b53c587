"""The scripted model must notice what the integrations could get wrong."""

import anthropic
import openai
import pytest

from tests.router.integrations.rig import world
from tests.router.integrations.rig.model import STUCK

ASKED = world.request("find", "order")
OPENING = [{"role": "user", "content": ASKED.text}]


def ask(api, names, messages=OPENING, **more):
    tools = [world.TOOLS.get(name, world.TOOLS["find_room"]) | {"name": name} for name in names]
    key = "input_schema" if api == "messages" else "parameters"
    tools = [{"name": tool["name"], key: tool["inputSchema"]} for tool in tools]
    if api == "messages":
        more = {"max_tokens": 9, "cache_control": {"type": "ephemeral"}} | more
        return anthropic.Anthropic().messages.create(
            model="claude-opus-5-5", messages=messages, tools=tools, **more
        )
    if api == "chat":
        tools = [{"type": "function", "function": tool} for tool in tools]
        return openai.OpenAI().chat.completions.create(model="m", messages=messages, tools=tools)
    tools = [{"type": "function", **tool} for tool in tools]
    return openai.OpenAI().responses.create(model="m", input=messages, tools=tools)


@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
def test_it_calls_only_what_it_sees_and_a_changed_list_costs_the_cache(model, api):
    model.learn([ASKED])
    others = [name for name in world.TOOLS if name != "find_order"]
    assert STUCK in ask(api, others).to_json()
    ask(api, others)
    assert model.kept_prefix([ASKED])
    ask(api, ["search_tools", *others])
    ask(api, ["find_order", *others])
    first, again, searched, called = model.exchanges
    assert searched.call == ("search_tools", {"query": "find order"})
    assert called.call == ("find_order", {"number": 17})
    assert again.usage.cache_read == first.usage.prompt > 5000
    assert called.usage.cache_read == 0
    assert not model.kept_prefix([ASKED])


@pytest.mark.parametrize(
    ("api", "names", "messages"),
    [
        ("responses", ["shop/find"], OPENING),
        ("messages", ["find", "find"], OPENING),
        ("chat", [f"tool_{n}" for n in range(129)], OPENING),
        ("chat", ["find"], [*OPENING, {"role": "tool", "tool_call_id": "1", "content": ""}]),
        ("messages", ["find"], [{"role": "system", "content": "Hello"}, *OPENING]),
    ],
)
def test_it_refuses_what_the_real_apis_do(model, api, names, messages):
    model.learn([ASKED])
    with pytest.raises((openai.BadRequestError, anthropic.BadRequestError)):
        ask(api, names, messages)
