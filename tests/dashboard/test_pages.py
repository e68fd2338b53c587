"""Every page and command on logs that lack something. Each answers, or says what it lacks."""

import json
import re
import time
from importlib.resources import files

import pytest
from streamlit.testing.v1 import AppTest

import sac_analysis as sac
from sac_analysis.logs.store.datasets import import_dataset
from sac_dashboard import server
from tests.logs_by_hand import catalog, frame, routine

APP = files("sac_dashboard") / "app.py"
VIEWS = sorted(f.name for f in (files("sac_dashboard") / "views").iterdir() if f.is_file())
TOOLS = [f"shop/t{n}" for n in range(8)]
NOT_A_NUMBER = re.compile(r"\b(nan|NaN|inf|NaT)\b")
LINK = re.compile(r"\[((`+).+?\2)\]\(/runs\?[^)]*\)")  # read as its label
LOGS = {
    "two-columns": (frame(routine(TOOLS, 60))[["episode_id", "tool"]], None),
    "ten-episodes": (
        frame(routine(TOOLS, 10), reward=[0, 1] * 5, task_text=[f"do job {n}" for n in range(10)]),
        TOOLS,
    ),
    "one-row": (frame([["shop/t0"]], reward=[1]), TOOLS),
    "all-failed": (frame(routine(TOOLS, 20), reward=[0] * 20), TOOLS),
    "constant": (frame(routine(TOOLS, 40), reward=[7] * 40, task_id=list("abcdefghij") * 4), TOOLS),
    "one-tool": (frame([["t"]] * 30, reward=[0, 1, 1] * 10, task_text=["same"] * 30), None),
    "foreign-catalog": (frame(routine(TOOLS, 20), reward=[0, 1] * 10), ["other/x"]),
}


def finished(app):
    """Rerun, as the page's timer would, until no job is left."""
    for _ in range(2000):
        app.run()
        assert not app.exception
        if not any(button.label == "Stop" for button in app.button):
            shown = (app.subheader, app.markdown, app.caption, app.info, app.warning, app.error)
            values = [str(element.value) for kind in (*shown, app.metric) for element in kind]
            return LINK.sub(r"\1", "\n".join(values))
        time.sleep(0.05)
    raise TimeoutError


def start(**address):
    app = AppTest.from_file(str(APP), default_timeout=120)
    app.query_params.update(address)
    return app


def save(name):
    rows, tools = LOGS[name]
    import_dataset(rows, name, catalog=tools and catalog(tools))


@pytest.mark.parametrize("name", LOGS)
def test_every_page_answers_or_says_what_it_lacks(name):
    save(name)
    app = start(dataset=name).run()
    for view in (view for view in VIEWS if view != "lab.py"):
        text = finished(app.switch_page(f"views/{view}"))
        assert app.subheader or app.info, view
        assert not app.error, view
        assert not NOT_A_NUMBER.search(text), view
        for chart in app.get("plotly_chart"):
            assert json.loads(chart.proto.spec)["data"], view


@pytest.mark.parametrize("name", LOGS)
def test_every_command_answers_or_refuses(name, sac_command, tmp_path):
    save(name)
    hopeless = name in ("all-failed", "foreign-catalog")
    status, out, err = sac_command("analyze", name, "--json", "--report", tmp_path / "r.html")
    assert status == (2 if hopeless else 0), err
    assert hopeless or json.loads(out)["tools"]
    for command in (["diagnose", "--details"], ["diagnose", "--json"], ["export", "--to", "csv"]):
        status, out, err = sac_command(*command, name)
        assert status == 0 or (hopeless and status == 2 and "Error" in err)
        assert not NOT_A_NUMBER.search(out)


def test_the_page_and_the_library_agree_after_a_change_of_setting():
    save("two-columns")
    app = start(dataset="two-columns").run().switch_page("views/verdict.py")
    for coverage in (0.9, 0.4):
        app.session_state["choices"] = {"dataset": "two-columns", "coverage": coverage}
        kept = sac.Study(sac.read("two-columns"), coverage=coverage).verdict().counts["keep"]
        assert f"Keep {kept}," in finished(app)


def test_the_routers_limit_and_the_verdicts_budget_are_apart():
    texts = [f"do job {n}" for n in range(60)]
    import_dataset(frame(routine(TOOLS, 60), task_text=texts), "texts", catalog=catalog(TOOLS))
    kept = sac.Study(sac.read("texts")).verdict().counts["keep"]
    app = start(dataset="texts", max_tools=str(kept + 1)).run().switch_page("views/router.py")
    app.session_state["router_limits"] = True
    finished(app)
    (limit,) = [
        box for box in app.number_input if box.label == "Most tools to load without a search"
    ]
    assert limit.value is None
    limit.set_value(1)
    app.session_state["router_limits"] = True
    finished(app)
    assert [box.value for box in app.metric if box.label == "Fixed tools"] == ["1 of 8"]
    assert kept > 1 and f"Keep {kept}," in finished(app.switch_page("views/verdict.py"))


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ({"dataset": "../elsewhere"}, "elsewhere"),
        ({"dataset": "two-columns", "where": '{"model": ["x"]}'}, "no label"),
        ({"dataset": "two-columns", "pins": '["nothing"]'}, "matches no tool"),
    ],
)
def test_a_bad_address_gets_a_message(address, message):
    save("two-columns")
    app = start(**address)
    finished(app)
    assert message in app.error[0].value


def test_the_server_stays_on_this_machine():
    config = server.config(1234)
    assert config["server.address"] == "127.0.0.1"
    assert set(config["server.allowedHosts"]) == {"127.0.0.1", "localhost"}
    assert config["browser.gatherUsageStats"] is False
