"""What a conversation loads, and what that costs."""

from copy import copy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sac_analysis as sac
from benchmarks.claims import conversation as claims
from sac_analysis.router.fit import loading as fitting
from tests.logs_by_hand import frame, log, sentences
from tests.router.conftest import SHOP

IDS = [f"{server}/{name}" for server, name, _, _ in SHOP]
TOPICS = 30
WORDS = [text.split()[0] for text in sentences(TOPICS, seed=9)]
TOOLS = [f"s{n}/{verb}_{n}" for n in range(TOPICS) for verb in ("open", "close")] + ["base/login"]


def generated(tasks, seed, told=True):
    """Requests, and calls: a login, then one topic's two tools. One in ten goes off its topic."""
    rng = np.random.default_rng(seed)
    topics = rng.integers(TOPICS, size=tasks)
    said = np.where(rng.random(tasks) < (0.9 if told else 0), topics, rng.permutation(topics))
    texts = [f"{WORDS[n]} {rest}" for n, rest in zip(said, sentences(tasks, seed), strict=True)]
    return texts, [["base/login", *TOOLS[2 * n : 2 * n + 2]] for n in topics]


def study_of(texts, episodes, **columns):
    catalog = [
        {"server": key.split("/")[0], "name": key.split("/")[1], "description": "x" * 760}
        for key in TOOLS
    ]
    return sac.Study(sac.read(frame(episodes, task_text=texts, **columns), catalog=catalog))


@pytest.fixture(scope="module")
def topical():
    return study_of(*generated(300, seed=0))


@given(
    allowed=st.none() | st.lists(st.sampled_from([*IDS, "gone/tool"])),
    events=st.lists(
        st.tuples(st.sampled_from(["request", "search"]), st.text(max_size=20))
        | st.tuples(st.just("request"), st.sampled_from(["please refund order", "use send_email"]))
        | st.tuples(st.just("called"), st.lists(st.sampled_from([*IDS, "gone/tool"]), max_size=3)),
        max_size=6,
    ),
)
def test_a_conversation_only_adds_and_only_what_is_allowed(router, allowed, events):
    chat, reachable = router.conversation(allowed), set(IDS if allowed is None else allowed)
    assert chat.loaded == chat.fixed == [t for t in router.conversation().fixed if t in reachable]
    for method, argument in events:
        before, returned = chat.loaded, getattr(chat, method)(argument)
        assert chat.loaded == before + [tool for tool in returned if tool not in before]
        if method == "search":
            assert len(set(returned)) == min(5, len(reachable & set(IDS)))
        else:
            assert not set(returned) & set(before)
    assert len(set(chat.loaded)) == len(chat.loaded) and set(chat.loaded) <= reachable


def test_what_nearly_all_need_is_fixed_and_each_message_adds_its_own(topical):
    chat = topical.router().conversation()
    assert chat.fixed == ["base/login"]
    for topic in (3, 17):
        added = chat.request(f"please {WORDS[topic]}") + chat.called(["base/login"])
        assert TOOLS[2 * topic] in added and len(added) <= 4
        chat.called([TOOLS[2 * topic]])
        assert TOOLS[2 * topic + 1] in chat.loaded


def test_a_copy_is_a_branch_that_loads_for_itself(topical):
    chat = topical.router().conversation()
    branch = copy(chat)
    added = branch.request(f"please {WORDS[3]}") + branch.called([TOOLS[6]])
    assert added and chat.loaded == chat.fixed
    assert chat.request(f"please {WORDS[3]}") + chat.called([TOOLS[6]]) == added


def test_what_follows_a_call_is_loaded_though_no_request_could_tell():
    chat = study_of(*generated(300, seed=0, told=False)).router().conversation()
    chat.request("do the usual")
    assert "s7/close_7" not in chat.loaded
    assert chat.called(["s7/open_7"]) == ["s7/close_7"]


def test_a_tool_that_a_message_names_is_loaded_even_past_the_limit(topical):
    chat = topical.replace(max_tools=2).router().conversation()
    for word in WORDS:
        chat.request(word)
    assert len(chat.loaded) == 2
    assert chat.request("Now call close_29, nothing else") == ["s29/close_29"]


def test_a_search_does_not_use_up_the_limit(topical):
    chat = topical.replace(max_tools=3).router().conversation()
    chat.search("close_29")
    assert "s12/open_12" in chat.request(f"please {WORDS[12]}") + chat.called(["base/login"])


def test_under_a_limit_the_fixed_list_leaves_room_to_append():
    """Each of four topics needs three tools, which all would be worth fixing without the limit."""
    topics = np.random.default_rng(0).integers(4, size=80)
    texts = [f"{WORDS[n]} {rest}" for n, rest in zip(topics, sentences(80), strict=True)]
    study = study_of(texts, [TOOLS[3 * n : 3 * n + 3] for n in topics])
    assert study.replace(max_tools=3).router().expected.missed < 0.2


def test_a_tool_added_later_is_weighed_by_its_own_size():
    """And not by that of the catalog's last tool, which a built-in one would make nothing."""
    router = study_of(*generated(20, seed=0)).router()
    tools = [{"name": "translate", "title": "word " * n} for n in (1, 20_000)]
    small, large = (router.with_tools([tool], server="s1").conversation() for tool in tools)
    assert "s1/translate" in small.request("hello") + small.called(["s1/open_1"])
    assert "s1/translate" not in large.request("hello") + large.called(["s1/open_1"])


def test_pins_are_fixed_and_a_tool_added_later_is_loaded_by_its_description(topical):
    router = topical.replace(pins="s5/*").router()
    router = router.with_tools([{"name": "translate", "description": "Translate text to Polish"}])
    chat = router.conversation()
    assert chat.fixed == ["s5/open_5", "s5/close_5", "base/login"]
    assert "translate" in chat.request("say this in Polish")
    assert "translate" not in chat.called(["translate"])


def test_a_few_small_tools_that_are_all_used_are_all_fixed():
    tools = ["shop/a", "shop/b", "shop/c"]
    episodes = [[tools[n]] for n in np.random.default_rng(0).integers(3, size=60)]
    router = sac.Study(log(episodes, tools, task_text=sentences(60))).router()
    assert router.conversation().fixed == tools and router.expected.searches == 0


def test_without_request_text_it_is_a_fixed_list_and_a_search():
    """As an MCP server's own record is, which can add nothing after a call either."""
    texts, episodes = generated(200, seed=0)
    router = study_of([""] * len(texts), episodes).router()
    chat = router.conversation()
    assert chat.fixed == ["base/login"]
    assert chat.request(WORDS[1]) == chat.called(["s1/open_1"]) == []
    assert chat.search("close_1")[0] == "s1/close_1" and router.expected.missed == 1


def test_a_server_fixes_what_it_cannot_append():
    """Requests tell a dozen busy tools apart, so only a server needs them in its prefix."""
    topics = np.random.default_rng(0).integers(12, size=120)
    texts = [f"{WORDS[n]} {rest}" for n, rest in zip(topics, sentences(120), strict=True)]
    study = study_of(texts, [[TOOLS[2 * n]] for n in topics])
    router = study.router()
    assert len(router.conversation().fixed) <= 3
    assert router.for_server().conversation().fixed == TOOLS[:24:2]
    served = study_of([""] * 120, [[TOOLS[2 * n]] for n in topics])
    assert served.check(router.for_server()).missed.observed == 0


def test_the_replay_loads_what_a_conversation_would(topical, monkeypatch):
    """With nothing held out, the fit's table of additions is what the runtime gives."""
    usage, examples = topical.usage(), topical._router_examples()
    weighting, candidate = topical._router_weights(), topical._router_candidate()
    knowledge, follows = type(examples.knowledge), fitting._follows
    signals = knowledge.signals
    monkeypatch.setattr(knowledge, "signals", lambda self, text, without=(): signals(self, text))
    monkeypatch.setattr(fitting, "_follows", lambda *given: [follows(*given)[-1]] * 6)
    same = replace(weighting, held_out=dict.fromkeys(weighting.held_out, weighting.scoring))
    fit = fitting.fit_loading(usage, examples, same, candidate, fitting.Prices(), 0)
    router = replace(topical.router(), loading=fit.loading)
    table = pd.DataFrame(fit.way.appended._asdict()).sort_values("step")
    table = table[~table["tool"].isin(fit.loading.plan.fixed)].drop_duplicates(["episode", "tool"])
    for episode, (text, calls) in enumerate(list(zip(*generated(300, 0), strict=True))[:40]):
        chat = router.conversation()
        added = [chat.request(text), *(chat.called([tool]) for tool in calls)]
        own = table[table["episode"] == episode]
        assert {(step, tool) for step, tools in enumerate(added) for tool in tools} == set(
            zip(own["step"], usage.ids[own["tool"]], strict=True)
        )


def test_tools_that_only_one_task_called_are_not_fixed():
    """Each task has a tool of its own, so none that was called will be again."""
    study = study_of(sentences(15), [[tool] for tool in TOOLS[:30:2]])
    assert study.router().for_server().conversation().fixed == []


def test_a_task_s_own_tools_stay_off_the_list_that_it_is_replayed_with():
    study = study_of(*generated(2, seed=0))
    fit, called = study._router_loading(), study.usage().used.toarray() > 0
    assert called.sum(axis=0).max() == 2
    assert not (fit.way.fixed[fit.way.fold] & called & ~called[::-1]).any()


def test_a_router_of_one_task_is_saved_and_promises_nothing(tmp_path):
    study_of(*generated(1, seed=0)).router().save(tmp_path / "one.router")
    expected = sac.load_router(tmp_path / "one.router").expected
    assert expected.searches_high == 3 and expected.missed_high > 0.75


def test_a_few_talkative_episodes_do_not_make_the_whole_sample():
    log = study_of(*generated(12, seed=0)).log
    said = [(episode, 1, f"more {n}") for episode in range(12) for n in range(700)]
    log = replace(log, messages=pd.DataFrame(said, columns=["episode", "step", "text"]))
    assert len(sac.Study(log)._router_loading().episodes) == 12


def test_fresh_tasks_search_about_as_often_as_was_stated(topical):
    texts, episodes = generated(400, seed=1)
    traces = frame(episodes, task_text=texts)
    router = topical.router()
    made = claims.searches(router, traces.assign(tool=traces["server"] + "/" + traces["tool"]))
    assert 0.05 < made.mean() < router.expected.searches_high < 0.25
    assert np.mean(made > 0) == pytest.approx(router.expected.missed, abs=0.05)


def test_the_promise_allows_for_new_users_unless_none_will_come():
    """Each user has a topic of their own, so a new one must always search."""
    users = np.random.default_rng(0).integers(20, size=300)
    texts = [f"{WORDS[n]} {rest}" for n, rest in zip(users, sentences(300), strict=True)]
    study = study_of(texts, [[TOOLS[2 * n]] for n in users], user_id=users)
    new, same = study.router().expected, study.replace(same_users=True).router().expected
    assert new.missed == same.missed <= same.missed_high < 0.15 and new.missed_high > 0.9


def test_the_next_week_searches_no_more_than_was_promised():
    found = claims.trial("steady", seed=0, episodes=300, fresh=200)
    assert found["searched"] < found["promised"] < 1
    assert found["searched"] == pytest.approx(found["stated"], abs=0.1)


def test_a_router_of_format_1_holds_a_conversation():
    chat = sac.load_router(Path(__file__).with_name("version_1.router")).conversation()
    chat.request("please refund order 17")
    assert {"orders/find_order", "orders/refund_order"} <= set(chat.loaded)
    assert "files/compress" not in chat.loaded and chat.search("compress")[0] == "files/compress"


def test_ids_come_as_a_list_and_a_message_as_text(router):
    with pytest.raises(sac.SacError, match="list of tool ids"):
        router.conversation().called("mail/send_email")
    with pytest.raises(sac.SacError, match="is text"):
        router.conversation().request(None)
