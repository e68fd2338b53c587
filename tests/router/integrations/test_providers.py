"""The real SDKs and real MCP servers, against the scripted model."""

import asyncio
import copy
import json
import logging
from contextlib import ExitStack, suppress

import anthropic
import openai
import pytest
from anthropic.types.beta import BetaSystemMessageParam
from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters
from openai.types.responses.response_input_item_param import AdditionalTools
from pydantic import TypeAdapter

import sac_analysis as sac
from sac_analysis.bill.prices import Prices
from sac_analysis.bill.workload import workload
from sac_analysis.clients.definitions import definition
from sac_analysis.router.integrations.offers import DISPATCH, SEARCH, Call, Offer, live_tools
from sac_analysis.router.integrations.providers import ANTHROPIC, CHAT, RESPONSES
from tests.router.integrations.rig import world
from tests.router.integrations.rig.model import DONE
from tests.router.integrations.rig.world import VAGUE

RARE = [world.request("delete", "room"), world.request("update", "coupon")]


class Agent:
    """A tool loop as people write it, which keeps the SDK's own objects in its history."""

    dialect, model = "openai-chat", "gpt-5.4"

    def __init__(self, tools=None, run=lambda name, arguments: "ok", **options):
        tools = tools or world.TOOLS.values()
        self.tools = [definition(tool, tool["name"], self.dialect) for tool in tools]
        self.run, self.options, self.ran = run, {"model": self.model} | options, []
        self.client = self.connect()

    def talk(self, chat_of, requests):
        """``chat_of`` is asked at every step, as by a server that keeps nothing."""
        history, answers = [], []
        for request in requests:
            history.append({"role": "user", "content": request.text})
            while True:
                chat, before = chat_of(), copy.deepcopy([history, self.tools])
                reply = self.send(chat, history)
                assert [history, self.tools] == before
                items, calls, answer = self.read(reply)
                history += items
                if not calls:
                    break
                for call_id, name, arguments in calls:
                    self.ran.append(name)
                    said = chat.search(**arguments) if name == SEARCH else self.run(name, arguments)
                    history.append(self.result(call_id, said))
            answers.append(answer)
        chat.outcome(answers == [DONE] * len(requests))
        return answers

    def connect(self):
        return openai.OpenAI()

    def send(self, chat, history):
        messages = [{"role": "system", "content": world.INSTRUCTIONS}, *history]
        create = self.client.chat.completions.create
        return chat.openai(create, messages=messages, tools=self.tools, **self.options)

    def read(self, reply):
        message = reply.choices[0].message
        calls = [(c.id, c.function) for c in message.tool_calls or []]
        return [message], [(i, f.name, json.loads(f.arguments)) for i, f in calls], message.content

    def result(self, call_id, said):
        return {"role": "tool", "tool_call_id": call_id, "content": said}


class ResponsesAgent(Agent):
    dialect = "openai-responses"

    def send(self, chat, history):
        options = {"instructions": world.INSTRUCTIONS, "tools": self.tools} | self.options
        return chat.openai(self.client.responses.create, input=history, **options)

    def read(self, reply):
        calls = [item for item in reply.output if item.type == "function_call"]
        calls = [(call.call_id, call.name, json.loads(call.arguments)) for call in calls]
        return reply.output, calls, reply.output_text

    def result(self, call_id, said):
        return {"type": "function_call_output", "call_id": call_id, "output": said}


class StoredAgent(ResponsesAgent):
    """The provider keeps the history."""

    def send(self, chat, history):
        if len(history) == 1:
            self.previous, self.sent = openai.omit, 0
        self.options["previous_response_id"] = self.previous
        reply = super().send(chat, history[self.sent :])
        self.previous, self.sent = reply.id, len(history) + len(reply.output)
        return reply


class ClaudeAgent(Agent):
    dialect, model = "anthropic", "claude-opus-5-5"

    def connect(self):
        return anthropic.Anthropic()

    def send(self, chat, history):
        options = {"system": world.INSTRUCTIONS, "cache_control": {"type": "ephemeral"}}
        options |= {"max_tokens": 99, "tools": self.tools} | self.options
        return chat.anthropic(self.client.messages.create, messages=history, **options)

    def read(self, reply):
        calls = [(b.id, b.name, b.input) for b in reply.content if b.type == "tool_use"]
        answer = "".join(block.text for block in reply.content if block.type == "text")
        return [{"role": "assistant", "content": reply.content}], calls, answer

    def result(self, call_id, said):
        block = {"type": "tool_result", "tool_use_id": call_id, "content": said}
        return {"role": "user", "content": [block]}


@pytest.fixture(scope="module")
def mcp_tools(servers):
    """The definitions that the servers list, and a function that calls one."""

    with start_blocking_portal() as portal, ExitStack() as stack:
        tools, clients = [], {}
        for entry in servers.values():
            client = Client(StdioServerParameters(**entry))
            client = stack.enter_context(portal.wrap_async_context_manager(client))
            for tool in portal.call(client.list_tools).tools:
                tools.append(tool.model_dump(by_alias=True, exclude_none=True))
                clients[tool.name] = client

        def run(name, arguments):
            return portal.call(clients[name].call_tool, name, arguments).content[0].text

        yield tools, run


@pytest.mark.parametrize("kind", [Agent, ResponsesAgent, ClaudeAgent])
def test_from_no_logs_to_proof(kind, model, mcp_tools, tmp_path):
    agent, path = kind(*mcp_tools), tmp_path / "tools.router"

    def serve(stage, conversations, **options):
        routing = sac.Routing(record=tmp_path / stage, **options)
        model.learn(*conversations)
        start = len(model.exchanges)
        for number, requests in enumerate(conversations):
            chat_of = lambda: routing.conversation(f"{stage}{number}")  # noqa: B023, E731
            assert agent.talk(chat_of, requests) == [DONE, DONE]
        return sac.read(tmp_path / stage), model.exchanges[start:]

    first = world.conversations(24)
    log, exchanges = serve("record", first)
    assert log.n_tools == len(world.TOOLS) and log.episodes["reward"].eq(1).all()
    assert list(log.episodes["task_text"]) == [requests[0].text for requests in first]
    assert list(log.messages["text"]) == [requests[1].text for requests in first]
    wanted = [name for requests in first for request in requests for name in request.calls]
    assert list(log.tools["id"][log.calls["tool"]]) == wanted
    for column, field in [("input", "input"), ("cache_read", "cache_read"), ("output", "output")]:
        assert list(log.turns[column]) == [getattr(each.usage, field) for each in exchanges]
    sac.Study(log).router().save(path)

    surprise = [world.Request("Show me order 1", ["delete_spreadsheet"]), first[0][1]]
    shadow, shadowed = serve("shadow", [first[0], surprise], router=path, shadow=True)
    plain = [each for each in exchanges if each.opening == first[0][0].text]
    assert [each.body["tools"] for each in shadowed] == [plain[0].body["tools"]] * len(shadowed)
    assert shadowed[0].raw == plain[0].raw
    assert shadow.episodes["missed"].iloc[-1] == 1

    trial = [*world.conversations(12, seed=1), VAGUE, RARE]
    log, exchanges = serve("half", trial, router=path, share=0.5)
    assert not model.refusals and all(map(model.kept_prefix, trial))
    assert log.episodes["searches"].sum() == sum(each.searched for each in exchanges)
    assert SEARCH not in set(log.tools["id"]) and (log.offers.sum(axis=1) == len(world.TOOLS)).all()
    summary = sac.Study(log).compare("routing", "control", "routed").summary()
    assert summary["a"] == summary["b"] == 1 and not summary["also_differs_in"]
    assert "Missed a tool" in summary["per_episode"] and "Model cost" in summary["per_episode"]
    routed = [SEARCH in model.of(requests)[-1].prompt.tools for requests in trial]
    assert routed == list(log.labels["routing"] == "routed") and 0 < sum(routed) < len(trial)


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize(
    ("kind", "options", "way"),
    [
        (Agent, {}, "text"),
        (ResponsesAgent, {}, "additional_tools"),
        (ResponsesAgent, {"adding": "text"}, "text"),
        (ClaudeAgent, {}, "tool_addition"),
        (ClaudeAgent, {"adding": "text"}, "text"),
    ],
)
def test_a_search_reaches_any_tool_and_the_prefix_holds(
    model, office, kind, options, way, restarts
):
    model.learn(VAGUE)
    agent, routing = kind(**options), sac.Routing(office)
    answers = agent.talk(
        lambda: (sac.Routing(office) if restarts else routing).conversation(7), VAGUE
    )
    assert answers == [DONE, DONE] and SEARCH in agent.ran and DISPATCH not in agent.ran
    assert model.kept_prefix(VAGUE) and not model.refusals
    assert b"Loaded: create_spreadsheet" in model.exchanges[-1].raw
    assert (way if way != "text" else "Call them through") in model.exchanges[-1].raw.decode()
    assert len(model.exchanges[0].body["tools"]) < len(world.TOOLS) / 2


def test_the_bill_sees_the_same_prompt_behind_a_routed_request(model, office, tmp_path):
    conversations = [requests[:1] for requests in world.conversations(2)]
    model.learn(*conversations)
    for router, requests in zip([None, office], conversations, strict=True):
        chat = sac.Routing(router, record=tmp_path).conversation()
        ResponsesAgent().talk(lambda: chat, requests)  # noqa: B023
    usage = sac.Study(sac.read(tmp_path)).usage()
    turns = workload(usage, [0, 1], Prices()).turns
    plain, routed = (turns.prompt[turns.episode == episode][0] for episode in (0, 1))
    assert min(plain, routed) > 0.8 * len(world.INSTRUCTIONS) / 4


@pytest.mark.parametrize("restarts", [(), [3], range(99)])
def test_where_the_provider_keeps_the_history(model, office, restarts, tmp_path):
    model.learn(VAGUE)
    routing = sac.Routing(office, record=tmp_path)

    def chat_of():
        if len(model.exchanges) in restarts:
            routing._kept.cache_clear()
        return routing.conversation(7)

    assert StoredAgent().talk(chat_of, VAGUE) == [DONE, DONE]
    assert not model.refusals and (restarts or model.kept_prefix(VAGUE))
    log = sac.read(tmp_path)
    assert list(log.tools["id"][log.calls["tool"]]) == [*VAGUE[0].calls, *VAGUE[1].calls]
    assert list(log.messages["text"]) == [VAGUE[1].text]


@pytest.mark.parametrize(
    ("kind", "name"), [(ResponsesAgent, "gpt-4o"), (ClaudeAgent, "claude-sonnet-4-5")]
)
def test_a_model_that_refuses_additions_is_asked_once(model, office, kind, name):
    model.learn(VAGUE, RARE)
    routing, agent = sac.Routing(office), kind(model=name)
    for number, requests in enumerate([VAGUE, RARE]):
        assert agent.talk(lambda: routing.conversation(number), requests) == [DONE, DONE]  # noqa: B023
    assert len(model.refusals) == 1 and model.kept_prefix(RARE)


class Refusal(Exception):
    status_code = 400


def asked_of(routing, *refusals):
    """The requests that one call sends to a provider which gives these refusals first."""
    sent, tools = [], [definition(t, name, "anthropic") for name, t in world.TOOLS.items()]

    def create(**request):
        sent.append(json.dumps(request))
        if len(sent) <= len(refusals):
            raise Refusal(refusals[len(sent) - 1])

    messages = [{"role": "user", "content": "Use delete_room"}]
    with suppress(Refusal):
        routing.conversation().anthropic(create, model="m", messages=messages, tools=tools)
    kinds = {"tool_addition": "inline", DISPATCH: "text", SEARCH: "tools", "": "as given"}
    return [next(kinds[mark] for mark in kinds if mark in request) for request in sent]


def test_a_refusal_with_another_cause_is_not_repeated_and_teaches_nothing(office, caplog):
    routing = sac.Routing(office)
    assert asked_of(routing, "prompt is too long: 201000 tokens > 200000 maximum") == ["inline"]
    assert asked_of(routing, "Your credit balance is too low") == ["inline"]
    assert asked_of(routing, *["Bad"] * 9) == ["inline", "text", "as given"]
    assert asked_of(routing, "Bad", "Bad") == ["inline", "text", "as given"]
    assert "got all the tools" in caplog.text
    assert asked_of(routing) == ["inline"]
    assert asked_of(routing, "Bad") == ["inline", "as given"]  # The model has taken that way.
    assert asked_of(routing) == ["inline"]


@pytest.mark.parametrize("then", [{"share": 0}, {"share": 1}])
def test_thinking_is_kept_until_the_tools_before_it_change(model, office, then):
    model.learn(VAGUE)
    model.thinks, agent = True, ClaudeAgent()
    before, after = sac.Routing(office), sac.Routing(office, **then)

    def chat_of():
        return (before if len(model.exchanges) < 3 else after).conversation(7)

    assert agent.talk(chat_of, VAGUE) == [DONE, DONE]
    changed, thoughts = then["share"] == 0, model.exchanges[-1].raw.count(b'"signature"')
    assert len(model.refusals) == changed
    assert thoughts == len(model.exchanges) - 1 - 3 * changed


def test_users_who_share_an_id_never_see_each_others_tools(model, office):
    model.learn(VAGUE)
    routing, agent = sac.Routing(office), Agent()
    secret = {"name": "create_spreadsheet_of_salaries", "inputSchema": {"type": "object"}}
    send = agent.send

    def interleaved(chat, history):
        reply = send(chat, history)
        routing.conversation(1).offer([secret, *world.TOOLS.values()], ["create a spreadsheet"])
        return reply

    agent.send = interleaved
    assert agent.talk(lambda: routing.conversation(1), VAGUE) == [DONE, DONE]
    assert SEARCH in agent.ran and not any(b"salaries" in each.raw for each in model.exchanges)


def test_an_async_client_also_falls_back(model, office, tmp_path):
    model.learn(RARE)
    chat, tools = sac.Routing(office, record=tmp_path).conversation(), ResponsesAgent().tools
    chat.offer(tools, [RARE[0].text])
    search = {"type": "function_call", "call_id": "1", "name": SEARCH}
    history = [
        {"role": "user", "content": RARE[0].text},
        search | {"arguments": '{"query": "find_room"}'},
        {"type": "function_call_output", "call_id": "1", "output": chat.search("find_room")},
    ]

    async def ask():
        async with openai.AsyncOpenAI() as client:
            create = client.responses.create
            return await chat.openai(create, model="gpt-4o", input=history, tools=iter(tools))

    assert asyncio.run(ask()).output[0].name == "find_room" and len(model.refusals) == 1
    assert len(sac.read(tmp_path).turns) == 1


class Streaming(Agent):
    def send(self, chat, history):
        stream, options = self.client.chat.completions.stream, self.options
        with chat.openai(stream, messages=history, tools=self.tools, **options) as events:
            chat.replied(reply := events.get_final_completion())
        return reply


@pytest.mark.parametrize("adding", [None, "text", "tools"])
def test_a_stream_shows_the_dispatcher_or_costs_the_cache_only_if_asked_to(
    model, office, adding, tmp_path, caplog
):
    model.learn(VAGUE)
    chat, agent = sac.Routing(office, record=tmp_path).conversation(), Streaming(adding=adding)
    assert agent.talk(lambda: chat, VAGUE) == [DONE, DONE] and DISPATCH not in agent.ran
    assert (DISPATCH.encode() in model.exchanges[0].raw) == (adding == "text")
    assert model.kept_prefix(VAGUE) == (adding != "tools")
    log = sac.read(tmp_path)
    assert (log.episodes["loaded"].iloc[0] == 1) == ("adding=" in caplog.text) == (adding is None)
    assert log.turns["output"].sum() == sum(e.usage.output for e in model.exchanges)


def test_a_stream_with_more_tools_than_the_api_takes_is_routed(model, office):
    model.learn(VAGUE)
    more = [{"name": f"tool_{n}", "inputSchema": {"type": "object"}} for n in range(100)]
    agent, chat = Streaming([*world.TOOLS.values(), *more]), sac.Routing(office).conversation()
    assert agent.talk(lambda: chat, VAGUE) == [DONE, DONE] and not model.refusals


def test_a_stream_that_is_refused_as_it_opens_falls_back(model, office):
    model.learn([asked := world.Request("Use delete_room", ["delete_room"])])
    request = {"model": "claude-sonnet-4-5", "max_tokens": 9, "tools": ClaudeAgent().tools}
    request["messages"] = [{"role": "user", "content": asked.text}]

    def opening(client):
        return sac.Routing(office).conversation().anthropic(client.messages.stream, **request)

    async def ask():
        async with anthropic.AsyncAnthropic() as client, opening(client) as events:
            return await events.get_final_message()

    with opening(anthropic.Anthropic()) as events:
        replies = [events.get_final_message(), asyncio.run(ask())]
    assert [reply.content[0].name for reply in replies] == ["delete_room"] * 2
    assert len(model.refusals) == 2


def test_a_stream_is_refused_only_once(model, office):
    model.learn([asked := world.Request("Use delete_room", ["delete_room"])])
    routing, agent = sac.Routing(office), ClaudeAgent()
    request = {"model": "claude-sonnet-4-5", "max_tokens": 9, "tools": agent.tools}
    request["messages"] = [{"role": "user", "content": asked.text}]
    for _ in range(3):
        with routing.conversation().anthropic(agent.client.messages.stream, **request) as events:
            assert events.get_final_message().content[0].name == "delete_room"
    assert len(model.refusals) == 1


def test_a_raw_response_holds_the_real_call_and_is_recorded(model, office, tmp_path):
    model.learn([asked := world.Request("Use delete_room", ["delete_room"])])
    chat = sac.Routing(office, record=tmp_path).conversation
    request = {"model": "m", "max_tokens": 9, "adding": "text"}
    request["messages"] = [{"role": "user", "content": asked.text}]

    async def ask():
        async with anthropic.AsyncAnthropic() as client:
            create = client.messages.with_raw_response.create
            raw = await chat().anthropic(create, tools=ClaudeAgent().tools, **request)
            return await raw.parse()

    create = openai.OpenAI().chat.completions.with_raw_response.create
    (call,) = (
        chat().openai(create, tools=Agent().tools, **request).parse().choices[0].message.tool_calls
    )
    assert call.function.name == asyncio.run(ask()).content[0].name == "delete_room"
    assert [each.call[0] for each in model.exchanges] == [DISPATCH] * 2
    log = sac.read(tmp_path)
    assert len(log.calls) == 2 and log.turns["output"].all()


@pytest.mark.parametrize("is_async", [False, True])
def test_a_response_that_is_read_later_is_retried_and_recorded(is_async, model, office, tmp_path):
    model.learn([asked := world.Request("Use delete_room", ["delete_room"])])
    chat = sac.Routing(office, record=tmp_path).conversation()
    request = {"model": "gpt-4o", "input": asked.text, "tools": ResponsesAgent().tools}

    async def ask():
        async with openai.AsyncOpenAI() as client:
            create = client.responses.with_streaming_response.create
            async with chat.openai(create, **request) as raw:
                return await raw.parse()

    if is_async:
        reply = asyncio.run(ask())
    else:
        create = openai.OpenAI().responses.with_streaming_response.create
        with chat.openai(create, **request) as raw:
            reply = raw.parse()
    assert len(model.refusals) == 1 and model.exchanges[0].call[0] == DISPATCH
    assert reply.output[0].name == "delete_room"
    log = sac.read(tmp_path)
    assert len(log.calls) == 1 and list(log.turns["output"]) == [model.exchanges[0].usage.output]


def test_a_raw_response_keeps_the_clients_betas(model, office):
    model.learn(RARE)
    client = anthropic.Anthropic(default_headers={"anthropic-beta": "mine"})
    request = {"model": "m", "max_tokens": 9, "tools": ClaudeAgent().tools}
    request["messages"] = [{"role": "user", "content": RARE[0].text}]
    chat = sac.Routing(office).conversation()
    raw = chat.anthropic(client.messages.with_raw_response.create, **request)
    assert raw.http_request.headers["anthropic-beta"].startswith("mine,inline-tools")


@pytest.mark.parametrize("wrap", [json.dumps, lambda said: json.dumps({"result": said})])
def test_a_search_is_known_by_a_result_that_the_application_wrapped(model, office, wrap):
    class Wrapping(StoredAgent):
        def result(self, call_id, said):
            return super().result(call_id, wrap(said))

    model.learn(VAGUE)
    assert Wrapping().talk(lambda: sac.Routing(office).conversation(7), VAGUE) == [DONE, DONE]


def test_a_search_gives_again_a_definition_that_the_provider_has_dropped(model, office):
    """As compaction does, on the provider's side."""
    model.learn([asked := world.Request("Use delete_room", ["delete_room"])])
    agent, chat = Agent(), sac.Routing(office).conversation()

    def compacting(messages, **request):
        return agent.client.chat.completions.create(
            messages=[messages[0], *messages[2:]], **request
        )

    agent.send = lambda chat, history: chat.openai(
        compacting, model="m", messages=history, tools=agent.tools
    )
    assert agent.talk(lambda: chat, [asked]) == [DONE] and agent.ran == [SEARCH, "delete_room"]


def test_the_sdks_parse_method_gets_strict_tools_and_parses_a_found_ones_call(model, office):
    class Parsing(Agent):
        def send(self, chat, history):
            tools = [
                {**tool, "function": tool["function"] | {"strict": True}} for tool in self.tools
            ]
            parse = self.client.chat.completions.parse
            reply = chat.openai(parse, model="m", messages=history, tools=tools, adding="tools")
            assert all(
                c.function.parsed_arguments for c in reply.choices[0].message.tool_calls or []
            )
            return reply

    model.learn(VAGUE)
    chat, agent = sac.Routing(office).conversation(), Parsing()
    assert agent.talk(lambda: chat, VAGUE) == [DONE, DONE] and SEARCH in agent.ran


def test_a_broken_router_gives_all_tools(model, tmp_path, caplog):
    model.learn(VAGUE)
    (path := tmp_path / "tools.router").write_bytes(b"PK damaged")
    with caplog.at_level(logging.WARNING, "sac_analysis"):
        agent = ClaudeAgent()
        assert agent.talk(sac.Routing(path).conversation, VAGUE) == [DONE, DONE]
    assert "gets all its tools" in caplog.text
    assert all(each.body["tools"] == agent.tools for each in model.exchanges)


OFFER = Offer(True, ["find_order"], [["find_room"]], ["find_room"], [{}])
HELLO = [{"role": "user", "content": "Hello"}]


def test_additions_have_the_types_of_the_sdks():
    for api, agent, kind in [
        (ANTHROPIC, ClaudeAgent, BetaSystemMessageParam),
        (RESPONSES, ResponsesAgent, AdditionalTools),
    ]:
        tools = [definition(tool, name, agent.dialect) for name, tool in world.TOOLS.items()]
        request = {api.key: HELLO, "tools": tools}
        added = api.routed(request, live_tools(tools), OFFER, "inline")[api.key][-1]
        adapter = TypeAdapter(kind)
        assert json.loads(adapter.dump_json(adapter.validate_python(added))) == added


def test_breakpoints_betas_hosted_tools_and_a_forced_choice_are_kept():
    mark = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
    names = ["find_order", "find_draft", "find_room"]
    tools = [definition(world.TOOLS[name], name, "anthropic") for name in names]
    request = {"tools": [*tools[:2], tools[2] | mark, {"type": "mcp_toolset"}], "messages": HELLO}
    request |= {"betas": ["one"], "tool_choice": {"type": "tool", "name": "find_draft"}}
    sent = ANTHROPIC.routed(request, live_tools(request["tools"]), OFFER, "inline")
    assert [tool.get("name") for tool in sent["tools"]] == [*names[:2], None, SEARCH]
    assert (
        json.dumps(sent).count("cache_control") == 1 and mark.items() <= sent["tools"][-1].items()
    )
    assert sent["extra_headers"]["anthropic-beta"].startswith("one,inline-tools")


@pytest.mark.parametrize(
    ("given", "name", "arguments"),
    [
        ({"name": "find_room", "arguments": {"number": 1}}, "find_room", {"number": 1}),
        ({"name": "find_room", "arguments": '{"number": 1}'}, "find_room", {"number": 1}),
        ({"name": "find_room"}, "find_room", {}),
        ({"name": "find_room", "arguments": '{"number": '}, SEARCH, {"query": "find_room"}),
        ({"name": "find_room", "number": 1}, SEARCH, {"query": "find_room"}),
        ({"name": "wipe_disk", "arguments": {}}, SEARCH, {"query": "wipe_disk"}),
        ({"name": ["find_room"]}, SEARCH, {"query": "['find_room']"}),
    ],
)
def test_the_dispatcher_reaches_only_allowed_tools(given, name, arguments):
    call = {"name": DISPATCH, "arguments": json.dumps(given)}
    CHAT.undispatch({"choices": [{"message": {"tool_calls": [{"function": call}]}}]}, ["find_room"])
    assert (call["name"], json.loads(call["arguments"])) == (name, arguments)


def test_chat_completions_never_gets_over_128_tools():
    tools = [definition(world.TOOLS["find_room"], f"t{n}", "openai-chat") for n in range(200)]
    names = [f"t{n}" for n in range(200)]
    offer = Offer(True, names[:3], [names[3:]], ["t3", *names[:3:-1]], [{}])
    sent = CHAT.routed({"tools": tools, "messages": HELLO}, live_tools(tools), offer, "tools")[
        "tools"
    ]
    sent = [tool["function"]["name"] for tool in sent]
    assert len(sent) == 128 and {"t0", SEARCH, "t3", "t199"} <= set(sent)


def test_parallel_searches_each_get_their_names_and_images_pass_untouched(office):
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA"}}
    chat, names = sac.Routing(office).conversation(), ["delete_room", "update_coupon"]
    uses = [{"type": "tool_use", "id": n, "name": SEARCH, "input": {"query": n}} for n in names]
    results = [
        {"type": "tool_result", "tool_use_id": n, "content": [{"type": "text", "text": said}]}
        for n, said in zip(names, map(chat.search, names), strict=True)
    ]
    messages = [{"role": "user", "content": [image]}, {"role": "assistant", "content": uses}]
    messages.append({"role": "user", "content": [*results[::-1], image]})
    tools = [definition(tool, name, "anthropic") for name, tool in world.TOOLS.items()]
    sent = chat.anthropic(dict, model="m", messages=messages, tools=tools)["messages"]
    *answers, last = sent[2]["content"]
    assert sent[:2] == messages[:2] and last == image
    assert all(a["content"][0]["text"].startswith(f"Loaded: {a['tool_use_id']}") for a in answers)
    assert set(names) <= {block["tool"]["definition"]["name"] for block in sent[3]["content"]}


def test_parallel_calls_are_one_reply_with_their_errors():
    use = {"type": "tool_use", "name": "find_room", "input": {}}
    results = [
        {"type": "tool_result", "tool_use_id": "b", "content": "no", "is_error": True},
        {"type": "tool_result", "tool_use_id": "a", "content": [{"type": "text", "text": "yes"}]},
        {"type": "text", "text": "Hurry"},
    ]
    items = [*HELLO, {"role": "assistant", "content": [use | {"id": "a"}, use | {"id": "b"}]}]
    calls = [Call("a", "find_room", False, 3), Call("b", "find_room", True, 2)]
    found = ANTHROPIC.history([*items, {"role": "user", "content": results}])
    assert found == (["Hello", calls, "Hurry"], [1])
