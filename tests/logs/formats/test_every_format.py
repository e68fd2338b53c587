"""One generated log, written in every input format."""

import random
from dataclasses import replace

import pandas as pd
import pytest

from sac_analysis import Study, read
from sac_analysis.errors import SacError
from sac_analysis.logs.formats.registry import recognise
from sac_analysis.logs.privacy import digests
from tests.logs.formats.reading import episodes_in, file_of, found_in, steps, steps_of
from tests.logs.formats.writers import NATIVE, TABLES, Run, Use, claude_lines

USED = [f"used_{n}" for n in range(7)]
HIDDEN = ["dispatched", "coded-tool"]
IDLE = ["idle_1", "idle_2"]
CATALOG = [
    {"name": name, "server": "shop", "description": name * 5, "inputSchema": {"type": "object"}}
    for name in [*USED, "call_tool", "run_code", *HIDDEN, *IDLE]
]
WITHOUT_SCORES = ("claude-code", "codex", "mcp", "openinference", "langfuse csv")


def shop(name, **arguments):
    return Use(f"mcp__shop__{name}", arguments)


def generated():
    chance, runs = random.Random(0), []
    for number in range(150):
        names = chance.choices(USED, [40, 30, 20, 10, 3, 2, 2], k=chance.randrange(4))
        turns = [[shop(name)] for name in names]
        if number % 30 == 0:
            turns.append([shop("call_tool", tool="dispatched")])
            turns.append([shop("run_code", code="import shop\ncodedTool(1)")])
        runs.append(Run(number, turns, f"Request {number}", float(chance.random() < 0.8)))
    return runs


RUNS = generated()


def verdict_of(name, **options):
    file = file_of((NATIVE | TABLES)[name](RUNS))
    if name.startswith(WITHOUT_SCORES):
        ids = [episode.id for episode in episodes_in(file.open().read())]
        options["outcomes"] = pd.DataFrame({"episode_id": ids, "reward": [r.reward for r in RUNS]})
    log = read(replace(file, name="log0"), catalog=CATALOG, **options)
    verdict = Study(log, offered_throughout=True).verdict()
    return verdict.table.set_index("id").sort_index()[["verdict", "calls", "tokens"]], verdict


@pytest.fixture(scope="module")
def reference():
    return verdict_of("table")


def test_hidden_tools_stay_and_idle_ones_go(reference):
    verdicts = reference[0]["verdict"]
    assert list(verdicts.index[verdicts == "drop"]) == [f"shop/{name}" for name in IDLE]
    assert [verdicts[f"shop/{name}"] for name in HIDDEN] == ["unknown", "unknown"]
    assert {"keep", "defer"} <= set(verdicts)


@pytest.mark.parametrize("name", [*NATIVE, *list(TABLES)[1:]])
def test_the_verdict_is_the_same(name, reference):
    table, verdict = verdict_of(name)
    if name == "mcp":  # The wire does not show the user's request, which the model draws on.
        reference = verdict_of("table", columns={"task_text": ""})
    pd.testing.assert_frame_equal(table, reference[0])
    assert verdict.drop_risk == reference[1].drop_risk


@pytest.mark.parametrize("name", NATIVE)
def test_a_dispatcher_gives_way_to_the_real_tool_and_stays(name):
    options = {"catalog": ["shop/call_tool"], "dispatch": {"shop/call_tool": "tool"}}
    (episode,), info = found_in(NATIVE[name](RUNS[:1]), **options)
    assert steps_of(episode).endswith("dispatched|mcp__shop__run_code")
    assert info.mentioned == {"shop/call_tool"}


@pytest.mark.parametrize("name", ["table", "claude-code"])
def test_neither_a_dispatcher_nor_its_tool_is_dropped(name):
    table, _ = verdict_of(name, dispatch={"mcp__shop__call_tool": "tool"})
    assert list(table["calls"][["shop/call_tool", "shop/dispatched"]]) == [0, 5]
    assert list(table.index[table["verdict"] == "drop"]) == [f"shop/{name}" for name in IDLE]


def test_a_tool_that_only_a_sub_agent_calls_is_not_dropped():
    helper = claude_lines(Run(900, [[shop("idle_1")]]), sessionId=RUNS[0].id, isSidechain=True)
    files = [file_of(helper, "agent"), file_of(NATIVE["claude-code"](RUNS))]
    log = read(files, catalog=CATALOG)
    verdicts = Study(log, offered_throughout=True).verdict().table.set_index("id")["verdict"]
    assert len(log.episodes) == len(RUNS)
    assert list(verdicts.index[verdicts == "drop"]) == ["shop/idle_2"]


def test_a_dispatcher_without_that_argument_is_refused():
    with pytest.raises(SacError, match="has an argument `name`"):
        episodes_in(NATIVE["anthropic"](RUNS[:1]), dispatch={"shop/call_tool": "name"})


@pytest.mark.parametrize("name", NATIVE)
def test_steps_errors_and_requests(name):
    spelt = "a shell! a|c|a"
    content = NATIVE[name]([Run(0, steps(spelt), "Où?"), Run(1, [])])
    assert recognise(file_of(content)) == name.split()[0]
    first, second = episodes_in(content)
    if name == "mcp":  # The wire shows neither turns nor the user.
        assert steps_of(first) == spelt.replace(" ", "|")
    else:
        assert steps_of(first) == (spelt.replace("!", "") if "openai" in name else spelt)
        assert first.task_text == "Où?"
    assert (first.format, second.calls) == (name.split()[0], [])


@pytest.mark.parametrize("name", NATIVE)
def test_calls_have_their_arguments_and_ids_that_any_copy_shares(name):
    arguments = {"key": "x" * 100, "n": 1}
    content = NATIVE[name]([Run(0, [[Use("a", arguments), Use("a", arguments)], [Use("b")]])])
    (episode,), (copy,) = episodes_in(content), episodes_in(content, names=["elsewhere/copy"])
    (whole,) = episodes_in(content, keep_content=True)
    assert [call.arguments for call in episode.calls[:2]] == [digests(arguments)] * 2
    assert [call.arguments for call in whole.calls[:2]] == [arguments] * 2
    assert "xxx" not in repr(episode)
    assert len({call.id for call in episode.calls}) == 3
    assert (episode.id, episode.calls) == (copy.id, copy.calls)
