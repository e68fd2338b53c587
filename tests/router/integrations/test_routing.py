import json
import logging
import multiprocessing
import random
import shutil
import stat
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

import sac_analysis as sac
from sac_analysis.logs.credentials import masked_opening
from sac_analysis.logs.privacy import masked
from sac_analysis.logs.summary import summarize
from sac_analysis.router.conversation import Conversation
from sac_analysis.router.integrations.offers import DISPATCH_TOOL, SEARCH, Call, Matcher, live_tools
from sac_analysis.router.integrations.routing import KEPT_CONVERSATIONS
from tests.router.integrations.rig import world

TOOLS = list(world.TOOLS.values())
NEW = {"name": "water_plants", "description": "Water the garden", "inputSchema": {"type": "object"}}
ASKED = world.request("find", "order").text
KEY = "sk-ant-" + "a1" * 12


def converse(chat, text, *steps, tools=TOOLS):
    history = [text]
    for calls in steps:
        chat.offer(tools, history)
        chat.replied({"model": "m", "usage": {"input_tokens": 9, "output_tokens": 2}}, calls)
        history = [*history, [call._replace(error=False, size=5) for call in calls]]
    return chat.offer(tools, history)


def called(log):
    return list(log.tools["name"][log.calls["tool"]])


@pytest.mark.parametrize(
    "spelling", ["{1}", "mcp__{0}__{1}", "mcp_{0}__{1}", "{0}_{1}", "{0}.{1}", "other__{1}"]
)
def test_any_frameworks_names_find_the_routers_tools(office, spelling):
    router = sac.load_router(office)
    names = {spelling.format(world.SERVER_OF[name], name): name for name in world.TOOLS}
    live = live_tools(world.TOOLS[own] | {"name": name} for name, own in names.items())
    same, ids = Matcher(router).match(live)
    assert same is router
    assert all(key.endswith("/" + names[tool.name]) for tool, key in ids.items())


def test_namesakes_never_share_an_id(office):
    tools = [world.TOOLS["find_order"] | {"name": f"{own}__find_order"} for own in "ab"]
    router, ids = Matcher(sac.load_router(office)).match(live_tools([*tools, *TOOLS]))
    assert len(set(ids.values())) == len(TOOLS) + 2 and set(ids.values()) <= set(router.tools)


def test_a_new_tool_is_reached_and_one_that_has_gone_is_never_offered(office):
    tools = [NEW, *(tool for tool in TOOLS if tool["name"] != "find_order")]
    chat = sac.Routing(office).conversation()
    steps = [Call("1", SEARCH, query="find_order"), Call("2", SEARCH, query="the garden is dry")]
    loaded = converse(chat, ASKED, steps, [Call("3", "find_order")], tools=tools).loaded()
    assert "water_plants" in loaded and "find_order" not in loaded


def test_an_offer_only_grows_and_a_new_process_gives_the_same(office):
    chance, routing = random.Random(0), sac.Routing(office)
    history, before = [], None
    for number, (request, _) in enumerate(world.conversations(12)):
        name = chance.choice([*world.TOOLS, "invented"])
        calls = [Call(str(number), name), Call("s", SEARCH, query=chance.choice(list(world.TOOLS)))]
        history += [request.text, chance.sample(calls, chance.randrange(3))]
        offer = routing.conversation("one").offer(TOOLS, history)
        assert offer == sac.Routing(office).conversation("one").offer(TOOLS, history)
        assert len(set(offer.loaded())) == len(offer.loaded())
        wanted = {call.query or call.name for call in history[-1]} - {"invented"}
        assert wanted <= set(offer.loaded())
        if before and offer.routed:
            assert offer.fixed == before.fixed
            assert offer.added[: len(before.added) - 1] == before.added[:-1]
        before = offer
    trimmed = routing.conversation("one").offer(TOOLS, history[-2:])
    assert trimmed == routing.conversation().offer(TOOLS, history[-2:])


def test_the_share_is_random_and_an_arm_survives_a_restart_and_a_ramp(office):
    low, again, high = (sac.Routing(office, share=share) for share in (0.2, 0.2, 0.5))
    arms = [low.conversation(n).arm for n in range(4000)]
    assert arms.count("routed") / 4000 == pytest.approx(0.2, abs=0.02)
    assert arms == [again.conversation(n).arm for n in range(4000)]
    assert all(high.conversation(n).arm == "routed" for n in range(4000) if arms[n] == "routed")
    assert low._kept.cache_info().currsize == KEPT_CONVERSATIONS
    with pytest.raises(sac.SacError, match="an id"):  # Every "Hello" would be on the same side.
        high.conversation()


def test_a_server_with_sac_keeps_its_own_search(office):
    assert not sac.Routing(office).conversation().offer([*TOOLS, DISPATCH_TOOL], [ASKED]).routed


def test_a_router_that_fails_midway_gives_all_tools_and_one_warning(office, monkeypatch, caplog):
    monkeypatch.setattr(Conversation, "called", lambda *_: 1 / 0)
    chat = sac.Routing(office).conversation()
    assert chat.offer(TOOLS, [ASKED]).routed
    assert not converse(chat, ASKED, [Call("1", "find_order")], [Call("2", "find_room")]).routed
    assert len([each for each in caplog.records if each.levelno == logging.WARNING]) == 1


@pytest.mark.parametrize("options", [{"share": 50}, {"share": "half"}, {"shadow": True}])
def test_settings_that_cannot_be_meant_are_refused_at_once(options):
    with pytest.raises(sac.SacError):
        sac.Routing(**options)


def test_shadow_counts_what_routing_misses_and_the_user_is_told(office, tmp_path):
    for shadow in (True, False):
        routing = sac.Routing(office, record=tmp_path, shadow=shadow)
        search = [] if shadow else [[Call("s", SEARCH, query="delete_spreadsheet")]]
        offers = [
            converse(routing.conversation(), ASKED, [Call("1", "find_order")]),
            converse(routing.conversation(), ASKED, *search, [Call("1", "delete_spreadsheet")]),
        ]
        assert [offer.routed for offer in offers] == [not shadow] * 2
    log = sac.read(tmp_path)
    assert list(log.labels["routing"]) == ["shadow", "shadow", "all", "all"]
    assert list(log.episodes["missed"]) == [0, 1, 0, 1]
    assert list(log.episodes["searches"]) == [0, 0, 0, 1]
    assert called(log) == ["find_order", "delete_spreadsheet"] * 2 and not log.calls["step"].any()
    notes = " ".join(summarize(log).notes)
    assert "would have missed a tool in 1 of 2" in notes and "searched 1 time" in notes


def test_a_routed_log_gives_the_verdict_of_an_unrouted_one(office, tmp_path):
    tables = []
    for name, router in [("plain", None), ("routed", office)]:
        routing = sac.Routing(router, record=tmp_path / name)
        for number, (request, _) in enumerate(world.conversations(60, seed=3)):
            steps = [[Call(tool, tool)] for tool in request.calls]
            search = [[Call("s", SEARCH, query="a room")]] * bool(router and number % 3 == 0)
            converse(routing.conversation(number), request.text, *search, *steps)
        tables.append(sac.Study(sac.read(tmp_path / name)).verdict().table)
    columns = ["id", "verdict", "calls", "tokens"]
    pd.testing.assert_frame_equal(tables[0][columns], tables[1][columns])


@pytest.mark.parametrize(("share", "advised"), [(0, True), (0.5, False), (1, False)])
def test_nobody_who_routes_is_told_to_load_tools_another_way(office, tmp_path, share, advised):
    routing = sac.Routing(office, record=tmp_path, share=share)
    for number, (request, _) in enumerate(world.conversations(80)):
        chat = routing.conversation(number, task_id=number)
        chat.offer(TOOLS, [request.text])
        chat.called(Call("1", request.calls[0]))
    kinds = [finding.kind for finding in sac.Study(sac.read(tmp_path)).findings()]
    assert ("loading" in kinds) == advised


def test_the_record_is_private_and_defines_each_tool_once(tmp_path):
    hosted = {"type": "mcp", "name": "crm", "authorization": "hunter2-token", "description": KEY}
    routing = sac.Routing(record=tmp_path / "logs")
    for number in range(3):
        steps = [Call("1", SEARCH, query="my diagnosis"), Call("2", KEY)]
        routing.conversation(number, user_id="ann", db_password="hunter2", note="pwd: hunter2")
        chat = routing.conversation(number, task_id="t1")
        converse(chat, f"My password is hunter2! Use {KEY}", steps, tools=[*TOOLS, hosted])
    (file,) = (tmp_path / "logs").iterdir()
    text = file.read_text()
    assert not any(secret in text for secret in ("hunter2", KEY, "diagnosis"))
    assert text.count("Look up one order") == 1
    assert [stat.S_IMODE(path.stat().st_mode) for path in (file.parent, file)] == [0o700, 0o600]
    log = sac.read(file)
    assert set(log.episodes["task_id"]) == {"t1"} and set(log.labels["user_id"]) == {"ann"}


def test_the_recorder_masks_as_the_importer_does():
    parts = [KEY, "password", "=", ": ", " ", "'a b'", "Bearer ", "x" * 20, "7", "é", "\n", "curl"]
    parts += ["https://ann:pw@h/", " -u a:b", "api_key", '\\"', "token", " is ", "Cookie"]
    chance = random.Random(0)
    texts = ["".join(chance.choices(parts, k=6)) for _ in range(500)]
    assert list(map(masked_opening, texts)) == list(masked(pd.Series(texts, dtype="str")))
    assert "sk-" not in masked_opening("a " * 1995 + KEY)


def test_retries_reused_ids_and_copied_files_count_once(tmp_path):
    chat = sac.Routing(record=tmp_path).conversation("c")
    history = ["Hello"]
    for error in (True, False):
        chat.offer(TOOLS, history)
        history += [[Call("call_0", "find_order", error)], "Yes"]
        chat.offer(TOOLS, history)
    (file,) = tmp_path.iterdir()
    shutil.copy(file, tmp_path / "copy.jsonl")
    with file.open("a") as stream:
        stream.write('{"sac_record":1,"conversation":"c","ti')
    log = sac.read(tmp_path)
    assert list(log.calls["error"]) == [1, 0] and list(log.calls["step"]) == [0, 1]
    assert list(log.messages["text"]) == ["Yes", "Yes"] and list(log.messages["step"]) == [1, 2]


def test_a_record_that_grew_is_imported_again_exactly(office, tmp_path, sac_command):
    chat = sac.Routing(office, record=tmp_path / "logs").conversation("c")
    history = [ASKED]
    for step, name in enumerate(["find_order", SEARCH, "delete_room"]):
        history.append([Call(str(step), name, False, query="x" * (name == SEARCH))])
        chat.offer(TOOLS, history[:-1])
        chat.offer(TOOLS, history)
        assert sac_command("import", tmp_path / "logs", "--name", "grown")[0] == 0
    log = sac.read("grown")
    assert called(log) == ["find_order", "delete_room"]
    assert log.episodes[["searches", "missed"]].to_numpy().tolist() == [[1, 1]]


@pytest.mark.parametrize("order", [1, -1])
def test_a_conversation_whose_files_are_imported_one_by_one(order, office, tmp_path, sac_command):
    history, folders = [ASKED], [tmp_path / name for name in "abc"]
    for folder, name in zip(folders, ["delete_spreadsheet", "find_order"], strict=False):
        chat = sac.Routing(office, record=folder).conversation("conversation-123456")
        for call in [Call(f"search-for-{name}", SEARCH, query=name), Call(f"call-{name}", name)]:
            chat.offer(TOOLS, history)
            history.append([call])
        chat.offer(TOOLS, history)
        history += [[], "Go on"]
    sac.Routing(record=folders[2]).conversation(chat.id).outcome(True)
    for folder in folders[::order]:
        assert sac_command("import", folder, "--name", "parts")[0] == 0
    episodes = sac.read("parts").episodes
    assert episodes[["searches", "missed"]].to_numpy().tolist() == [[2, 1]]
    assert episodes["loaded"].iloc[0] < 1


def test_recording_that_fails_breaks_nothing_and_recovers(office, tmp_path, caplog):
    (folder := tmp_path / "logs").write_text("a file is in the way")
    routing = sac.Routing(office, record=folder)
    assert converse(routing.conversation(1), ASKED, [Call("1", "find_order")]).routed
    routing.conversation(1).outcome("good")
    assert "Could not record" in caplog.text
    folder.unlink()
    for number in (2, 3):  # The second time, someone has deleted the files.
        shutil.rmtree(folder, ignore_errors=True)
        converse(routing.conversation(number), ASKED, [Call("1", "find_order")])
        log = sac.read(folder)
        assert list(log.episodes["id"]) == [str(number)] and log.n_tools == len(TOOLS)


def test_paths_as_a_setting_gives_them(office, tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(office.parent))
    for record in ("", "~no-such-user/logs"):
        chat = sac.Routing(f"~/{office.name}", record=record).conversation()
        assert chat.offer(TOOLS, [ASKED]).routed
    assert not list(tmp_path.iterdir()) and caplog.text.count("Could not record") == 1


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_threads_and_forked_processes_lose_no_line(office, tmp_path):
    routing = sac.Routing(office, record=tmp_path)
    converse(routing.conversation("first"), ASKED, [Call("1", "find_order")])

    def serve(worker):
        def one(number):
            converse(routing.conversation(f"{worker}-{number}"), ASKED, [Call("1", "find_order")])

        with ThreadPoolExecutor(4) as threads:
            list(threads.map(one, range(20)))

    workers = [multiprocessing.get_context("fork").Process(target=serve, args=[n]) for n in "ab"]
    for worker in workers:
        worker.start()
    serve("main")
    for worker in workers:
        worker.join()
    log = sac.read(tmp_path)
    assert len(log.episodes) == len(log.calls) == len(log.turns) == 61
    assert all(sac.read(file).n_tools == len(TOOLS) for file in tmp_path.iterdir())


def test_a_conversation_is_joined_across_days_and_a_late_outcome(tmp_path, monkeypatch):
    history, now = [ASKED, [Call("1", "find_order", True)], "Try again"], time.time()
    for day, end in enumerate([1, 3]):
        monkeypatch.setattr(time, "time", lambda: now + 86_400 * day)  # noqa: B023
        sac.Routing(record=tmp_path).conversation("c").offer(TOOLS, history[:end])
    sac.Routing(record=tmp_path).conversation("c").outcome(0.5)
    log = sac.read(tmp_path)
    assert log.episodes[["id", "task_text", "reward"]].to_numpy().tolist() == [["c", ASKED, 0.5]]
    assert list(log.calls["error"]) == [1] and list(log.messages["text"]) == ["Try again"]


def test_ids_that_are_credentials_stay_apart_and_unread(tmp_path):
    routing = sac.Routing(record=tmp_path)
    for key in (KEY + "a", KEY + "b"):
        converse(routing.conversation(key, user_id=key), ASKED, [Call("1", "find_order")])
    assert KEY not in next(tmp_path.iterdir()).read_text()
    assert sac.read(tmp_path).labels["user_id"].nunique() == 2


def test_a_server_that_gives_no_id_is_told_and_doubles_no_call(tmp_path, caplog):
    routing, calls = sac.Routing(record=tmp_path), [Call("1", "find_order")]
    (chat := routing.conversation()).offer(TOOLS, [ASKED])
    chat.replied({}, calls)
    routing.conversation().offer(TOOLS, [ASKED, calls])
    assert called(sac.read(tmp_path)) == ["find_order"] and "Without an id" in caplog.text


def test_a_newer_record_is_refused(tmp_path):
    (file := tmp_path / "log.jsonl").write_text(json.dumps({"sac_record": 2, "conversation": "c"}))
    with pytest.raises(sac.SacError, match="Upgrade SAC"):
        sac.read(file)


def test_routing_and_recording_import_nothing_heavy(office, tmp_path):
    script = (
        "import sys, sac_analysis as sac\n"
        f"chat = sac.Routing({str(office)!r}, record={str(tmp_path)!r}).conversation()\n"
        f"assert chat.offer({[NEW, *TOOLS[:20]]!r}, ['Show me order 1']).routed\n"
        "print(*sys.modules)"
    )
    found = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout
    heavy = {"pandas", "pyarrow", "duckdb", "scipy", "numba", "openai", "anthropic", "pydantic"}
    assert not heavy & set(found.decode().split()) and list(tmp_path.iterdir())
