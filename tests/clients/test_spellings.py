import json
import unicodedata

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sac_analysis as sac
from sac_analysis.clients.definitions import legal_names
from sac_analysis.logs.catalog.names import match, name_table

LONG = "summarize_open_orders_for_every_warehouse_and_region_by_quarter"
SHOP = [("shop", name) for name in ("find_order", "admin.reset", "Café:x", LONG, "_own", "a__b")]
CATALOG = [*SHOP, ("my-crm.v2", "look-up"), ("my-crm.v2", "search"), ("wiki", "search")]


def table(tools, builtin=()):
    """From (server, name) pairs; a string alone is a name without a server."""
    pairs = [("", tool) if isinstance(tool, str) else tool for tool in tools]
    return name_table([name for _, name in pairs], [server for server, _ in pairs], builtin)


def matched(logged, catalog=CATALOG, builtin=()):
    listed = table(catalog).assign(given=True)
    rows = match(table(logged, builtin), listed)
    return [listed["id"][row] if row >= 0 else None for row in rows]


@pytest.mark.parametrize(
    ("spelling", "tool"),
    [
        *((f"shop{mark}find_order", "shop/find_order") for mark in ("_", "__", "___", *".-:")),
        ("mcp_shop__find_order", "shop/find_order"),
        ("find_order_mcp_shop", "shop/find_order"),
        ("FIND_ORDER", "shop/find_order"),
        (("Shop", "Find_Order"), "shop/find_order"),
        (("shop", "mcp_shop_find_order"), "shop/find_order"),
        ("ｓｈｏｐ__find_order", "shop/find_order"),
        (("shop", unicodedata.normalize("NFD", "CAFÉ:x")), "shop/Café:x"),
        ("admin_reset", "shop/admin.reset"),
        ("shop___own", "shop/_own"),
        ("shop__a__b", "shop/a__b"),
        ("wiki_search", "wiki/search"),
        # As Claude Code, Codex and Gemini CLI sent them to a model:
        ("mcp__shop__admin_reset", "shop/admin.reset"),
        ("mcp__shop__Caf__x", "shop/Café:x"),
        ("mcp__my-crm_v2__look-up", "my-crm.v2/look-up"),
        ("mcp__my_crm_v2__look_up", "my-crm.v2/look-up"),
        ("mcp_my-crm.v2_search", "my-crm.v2/search"),
        ("mcp_shop_Caf_:x", "shop/Café:x"),
        ("mcp_shop_summarize_open_orders...arehouse_and_region_by_quarter", f"shop/{LONG}"),
        # Not these:
        ("Search", None),
        ("findOrder", None),
        ("own", None),
        ("order", None),
        ("wiki__find_order", None),
        (("wiki", "find_order"), None),
        (("shop_find", "order"), None),
        (("gateway", "shop__find_order"), None),
    ],
)
def test_a_spelling_matches_the_one_tool_that_it_can_mean(spelling, tool):
    assert matched([spelling]) == [tool]


@pytest.mark.parametrize(
    ("catalog", "spelling", "tool"),
    [
        ([("a", "b_c"), ("a_b", "c")], "a_b_c", None),
        ([("a", "b_c"), ("a_b", "c")], "a__b_c", "a/b_c"),
        ([("a", "b.c"), ("a", "b:c")], "mcp__a__b_c", None),
        ([("a", "b.c"), ("a", "b:c")], "mcp_a_b:c", "a/b:c"),
        ([("a", "find"), ("a", "Find")], "a.Find", "a/Find"),
        ([("a", "find"), ("a", "Find")], "a.FIND", None),
        ([("a", "查找"), ("a", "删除")], "mcp__a____", None),
        ([("a", "कि"), ("a", "x")], "a.का", None),
        ([("a__b", "c")], "mcp__a__b__c", "a__b/c"),
        (["git__log"], ("git", "log"), "git__log"),
        (["log"], "git__log", "log"),
        (["user"], "delete_user", None),
    ],
)
def test_tools_that_look_alike(catalog, spelling, tool):
    assert matched([spelling], catalog) == [tool]


def test_two_servers_cannot_both_have_a_tool_that_is_listed_without_one():
    assert matched(["git.log", "git__log"], ["log"]) == ["log", "log"]
    assert matched(["git.log", "docker.log"], ["log"]) == [None, None]
    assert matched(["log", "docker.log"], ["log"]) == ["log", None]


@pytest.mark.parametrize(
    ("catalog", "spelling"),
    [
        ([("git", "status"), ("dev", "git_status")], "git_status"),
        ([("web", "search"), ("", "web_search")], "web_search"),
        ([("notion", "search"), ("notion", "notion_search")], "notion_search"),
        ([("shop", "café"), ("shop", "caf_")], "mcp__shop__caf_"),
        ([("a__b", "c"), ("a", "b__c")], "mcp__a__b__c"),
        ([("wiki-prod", "search"), ("", "search")], "mcp__wiki__search"),
    ],
)
def test_a_tool_that_a_call_may_mean_is_not_dropped(catalog, spelling):
    server = catalog[0][0]
    listed = [{"server": s, "name": n} for s, n in [*catalog, (server, "idle"), (server, "busy")]]
    calls = [(episode, f"{server}/busy") for episode in range(300)]
    calls += [(episode, spelling) for episode in range(3)]
    log = sac.read(pd.DataFrame(calls, columns=["episode_id", "tool"]), catalog=listed)
    dropped = sac.Study(log).verdict().ids("drop")
    assert list(dropped) == [f"{server}/idle"]


def test_a_built_in_tool_is_not_a_servers_namesake():
    assert matched(["Read"], [("files", "read")], builtin=[True]) == [None]


WORDS = st.text("abB_.-é", min_size=1, max_size=4)


@given(st.lists(st.tuples(WORDS, WORDS), min_size=1, max_size=8, unique=True), st.data())
def test_a_gateways_spelling_never_matches_the_wrong_tool(catalog, data):
    server, name = data.draw(st.sampled_from(catalog))
    spelling = data.draw(st.sampled_from(["mcp_{}_{}", "{}__{}", "{}.{}"])).format(server, name)
    named_so = [f"{s}/{n}" for s, n in catalog if n == spelling]
    found = matched([spelling], catalog)[0]
    assert found in (f"{server}/{name}", None, *named_so)
    assert found or len(catalog) > 1


def test_the_names_in_an_export_are_read_back():
    catalog = [("shop", "x" * 70), ("shop", "a.b"), ("shop", "a:b")]
    ids = [f"{server}/{name}" for server, name in catalog]
    assert matched(legal_names(ids, [name for _, name in catalog]), catalog) == ids


def test_definitions_under_a_gateways_spelling_do_not_double_the_catalog(tmp_path):
    schema = {"type": "object"}
    call = {"id": "1", "type": "function", "function": {"name": "git__log", "arguments": "{}"}}
    tools = [
        {"type": "function", "function": {"name": f"git__{name}", "parameters": schema}}
        for name in ("log", "push")
    ]
    record = {"messages": [{"role": "assistant", "tool_calls": [call]}], "tools": tools}
    (tmp_path / "chat.jsonl").write_text(json.dumps(record))
    mine = [{"server": "git", "name": name, "inputSchema": schema} for name in ("log", "push")]
    log = sac.read(tmp_path / "chat.jsonl", catalog=mine)
    assert log.tools[["id", "logged_name"]].to_numpy().tolist() == [
        ["git/log", "git__log"],
        ["git/push", "git__push"],
    ]


def test_a_slip_of_the_model_does_not_rename_a_tool():
    calls = pd.DataFrame({"episode_id": "1", "tool": ["git.log", "log", "PUSH"]})
    log = sac.read(calls, catalog=[{"server": "git", "name": name} for name in ("log", "push")])
    assert log.tools[["id", "logged_name"]].to_numpy().tolist() == [
        ["git/log", ""],
        ["git/push", ""],
    ]


def test_a_catalog_without_servers_keeps_its_own_names():
    calls = pd.DataFrame({"episode_id": "1", "tool": ["mcp__git__tag_add", "mcp__git__log"]})
    log = sac.read(calls, catalog=["tag.add", "git__log"])
    assert log.tools[["id", "logged_name"]].to_numpy().tolist() == [
        ["git/tag.add", "mcp__git__tag_add"],
        ["git/log", "mcp__git__log"],
    ]
