"""The data commands and the Data page."""

import json
from importlib.resources import files

from streamlit.testing.v1 import AppTest

from sac_analysis.logs.store.datasets import datasets

TRACES = "trace_id,session_id,tool,reward\nt1,s1,[b]x,1\nt2,s1,y,1\nt3,s2,,0\n"


def test_import_list_inspect_and_remove(sac_command, write):
    path = write(TRACES)
    status, _, error = sac_command("import", path, "--name", "week")
    assert (status, datasets()) == (2, [])
    assert "--map episode_id=trace_id" in error
    _, said, _ = sac_command("import", path, "--name", "week", "--map", "episode_id=session_id")
    assert said.startswith("Saved `week`: 2 episodes, 2 calls and 2 tools.")
    assert "`week`: 2 episodes" in sac_command("datasets")[1]
    assert json.loads(sac_command("datasets", "--json")[1])["datasets"][0]["calls"] == 2
    found = json.loads(sac_command("inspect", "week", "--json")[1])
    assert (found["calls_by_tool"], found["mean_reward"]) == ({"[b]x": 1, "y": 1}, 0.5)
    assert "[b]x → y" in sac_command("inspect", "week", "--details")[1]
    assert sac_command("remove", "week")[0] == 0
    assert sac_command("remove", "week")[0] == 2


def finished(page):
    for _ in range(200):
        assert not page.run().exception
        if not page.get("progress"):
            return page
    raise AssertionError("The page never finished.")


def test_the_page_asks_for_a_column_imports_and_removes():
    page = AppTest.from_file(str(files("sac_dashboard") / "app.py"), default_timeout=60)
    finished(page.switch_page("views/data.py"))
    page.file_uploader[0].set_value([("week 1.csv", TRACES.encode(), "text/csv")])
    finished(page).button(key="import").click()
    assert "could each be" in finished(page).warning[0].value
    next(box for box in page.selectbox if box.key.startswith("answer_")).set_value("session_id")
    finished(page).button(key="continue").click()
    finished(page).button(key="import").click()
    assert "week-1" in finished(page).success[0].value
    assert page.subheader[0].value.startswith("Read 2 episodes with 2 calls")
    page.text_area(key="sql_query").set_value("SELECT count(*) AS n FROM calls")
    page.button(key="run_sql").click()
    assert finished(page).dataframe[0].value["n"].tolist() == [2]
    page.button(key="remove/week-1").click()
    assert "2,000 episodes" in finished(page).subheader[0].value.replace("\\", "")
    assert datasets() == []
