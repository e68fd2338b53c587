import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import sac_analysis
from sac_analysis import SacError
from sac_analysis.report.pages.router import OWN_LOOP, snippets

REFUND = "please refund order 17"
CURRENCY = {"name": "exchange_rate", "description": "Convert an amount between currencies"}


@pytest.mark.parametrize(
    ("request_text", "wanted"),
    [
        (REFUND, ["orders/find_order", "orders/refund_order"]),
        ("write an email to the buyer about 5", ["mail/send_email"]),
        ("请问明天北京的天气怎么样 7", ["tianqi/chaxun"]),
    ],
)
def test_a_familiar_request_gets_just_its_tools(router, request_text, wanted):
    assert router.select(request_text) == wanted


@pytest.mark.parametrize(
    ("request_text", "best"),
    [("上海天气", "tianqi/chaxun"), ("zip these files into one archive", "files/compress")],
)
def test_a_new_wording_puts_the_right_tool_first(router, request_text, best):
    scores = router.scores(request_text)
    assert max(scores, key=scores.get) == best


@pytest.mark.parametrize("strange", ["", "qwv bnm", "Translate this sonnet for Grandma", "🙂"])
def test_a_strange_request_gets_more_tools(router, strange):
    assert len(router.select(strange)) >= 3 * router.measured.tools_shown
    assert router.explain(strange).unfamiliar
    assert not router.explain(REFUND).unfamiliar


@given(st.text(max_size=60) | st.sampled_from([REFUND * 2000, "\ud800", "refund \x00 order"]))
def test_select_is_the_best_scores_in_catalog_order(router, text):
    scores = router.scores(text)
    assert list(scores) == router.tools
    assert all(0 < score < 1 for score in scores.values())
    shown, best = router.select(text), sorted(scores, key=scores.get, reverse=True)
    assert shown == [tool for tool in scores if tool in best[: len(shown)]]
    assert len(shown) >= max(sum(score >= router.cutoff for score in scores.values()), 1)
    assert {choice.id for choice in router.explain(text).choices if choice.shown} == set(shown)


@given(st.text(max_size=30) | st.just(REFUND))
def test_pins_are_always_shown_and_count_towards_the_limit(study, text):
    shown = study.replace(pins="admin/*", max_tools=3).router().select(text)
    assert "admin/audit" in shown
    assert len(shown) <= 3


def test_a_request_must_be_text(router):
    with pytest.raises(SacError, match="is text, not list"):
        router.select([{"role": "user"}])


def test_definitions_are_in_the_dialect_of_the_api(router):
    find, refund = router.definitions(REFUND, "openai-chat")
    assert refund["function"]["name"] == "refund_order"
    assert find["function"]["parameters"]["properties"] == {"id": {"type": "string"}}
    assert set(router.definitions(REFUND)[0]) == {"name", "description", "inputSchema"}
    names = [tool["name"] for tool in router.definitions("a spreadsheet to PDF", "anthropic")]
    assert "convert_pdf" in names
    assert router.id_of("convert_pdf") == "files/convert.pdf"
    with pytest.raises(SacError, match="not as `gemini`"):
        router.definitions(REFUND, "gemini")


def test_chat_completions_gets_no_more_than_it_takes(router):
    many = [{"name": f"job_{n}", "inputSchema": {}} for n in range(200)]
    everything = replace(router.with_tools(many), cutoff=0)
    assert len(everything.definitions(REFUND, "anthropic")) == 209
    names = [tool["function"]["name"] for tool in everything.definitions(REFUND, "openai-chat")]
    assert (len(names), names[:2]) == (128, ["find_order", "refund_order"])


def test_an_added_tool_is_found_by_its_description_alone(router):
    wider = router.with_tools([{"type": "function", "function": CURRENCY}], server="bank")
    assert wider.tools == [*router.tools, "bank/exchange_rate"]
    assert wider.select(REFUND) == router.select(REFUND)
    both = wider.select(f"{REFUND} in another currency")
    assert {"orders/refund_order", "bank/exchange_rate"} <= set(both)
    assert "exchange_rate" in router.with_tools([CURRENCY], pin=True).select(REFUND)


def test_a_small_word_shared_with_past_requests_does_not_hide_the_described_tool(router):
    """Only the requests for email say "an"."""
    choices = router.explain("zip these files into an archive").choices
    assert "files/compress" in [choice.id for choice in choices[:2] if choice.shown]


def test_a_redefined_tool_keeps_its_place_and_history(router):
    entry = {"name": "refund_order", "server": "orders", "description": "New", "inputSchema": {}}
    changed = router.with_tools([entry])
    assert changed.tools == router.tools
    assert changed.definitions(REFUND)[1]["description"] == "New"
    with pytest.raises(SacError, match="needs a name"):
        router.with_tools([{"description": "nameless"}])


def test_the_reason_names_the_evidence(router):
    assert "similar requests called it" in router.explain(REFUND).choices[0].why
    assert "description matches" in router.explain("zip these into one archive").choices[0].why


def test_the_snippet_runs(saved):
    names = {"message": REFUND, "ids_called": ["orders/find_order"]}
    exec(snippets()[OWN_LOOP].text.replace("tools.router", saved.as_posix()), names)
    assert "orders/refund_order" in names["chat"].loaded and len(names["found"]) == 5


def test_commands_fit_and_route(sac_command, tmp_path):
    traces, file = tmp_path / "traces.csv", tmp_path / "out.router"
    rows = [f"{n},{('pay', 'ship')[n % 2]},{('bill', 'parcel')[n % 2]} {n}" for n in range(40)]
    traces.write_text("\n".join(["episode_id,tool,task_text", *rows]))
    status, out, _ = sac_command("router", traces, "-o", file, "--json")
    found = json.loads(out)
    assert (status, found["in_reach"]) == (0, True)
    assert found["coverage"]["estimate"] == pytest.approx(40 / 41)
    assert found["tools_per_request"] == pytest.approx({"before": 2, "after": 1})
    assert json.loads(sac_command("route", file, "bill 3", "--json")[1]) == {"tools": ["pay"]}
    assert sac_command("route", file, "parcel 3")[:2] == (0, "ship\n")
    assert "ship  (similar requests" in sac_command("route", file, "parcel 3", "--why")[1]
    assert "no schema" in sac_command("route", file, "bill", "--definitions", "mcp")[2]
    assert "exists" in sac_command("router", traces, "-o", file)[2]
    assert "about 1 of 2" in sac_command("router", traces, "-o", file, "--force", "--details")[1]


def test_the_command_takes_prices_and_gives_a_line_that_runs(
    sac_command, tmp_path, monkeypatch, caplog
):
    monkeypatch.chdir(tmp_path)
    rows = [f"{n},{('pay', 'ship')[n % 2]},{('bill', 'parcel')[n % 2]} {n}" for n in range(40)]
    (tmp_path / "log.csv").write_text("\n".join(["episode_id,tool,task_text", *rows]))
    cheap, dear = (
        json.loads(sac_command("router", "log.csv", "--token-price", price, "--json")[1])["bill"]
        for price in ("1", "3")
    )
    assert dear["ways"]["logged"]["cost"] == pytest.approx(3 * cheap["ways"]["logged"]["cost"])
    _, out, errors = sac_command("router", "log.csv", "-o", "r")
    assert "at assumed sizes" in out
    routing = eval(errors.splitlines()[-1], {"sac_analysis": sac_analysis})
    assert routing.shadow and not caplog.records  # a router that fails to load only warns
