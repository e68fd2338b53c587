"""A dataset's settings stay with it, and pages speak only of their own controls."""

import ast
import re
from importlib.resources import files
from pathlib import Path

import pytest

from sac_analysis.logs.store.datasets import import_dataset, remove_dataset
from sac_analysis.words import code, hint, without_hints
from tests.dashboard.test_lab_page import labelled
from tests.dashboard.test_pages import TOOLS, finished, start
from tests.logs_by_hand import catalog, frame, routine

PINNED = "shop/t7"


@pytest.fixture(autouse=True)
def two_datasets():
    for name in ("first", "second"):
        rows = frame(routine(TOOLS[:4], 120), team=["a", "b", "c"] * 40)
        import_dataset(rows, name, catalog=catalog(TOOLS))


def verdict_page(**address):
    app = start(**address).run().switch_page("views/verdict.py")
    finished(app)
    return app


def unfolded(app, key):
    app.session_state[key] = True
    finished(app)
    app.session_state[key] = True
    return app


def pin(app):
    labelled(unfolded(app, "limits").multiselect, "Always keep").set_value([PINNED])
    finished(app)


def verdict_of(app, tool):
    table = next(grid.value for grid in app.dataframe if "Verdict" in grid.value)
    return table.set_index("Tool")["Verdict"][tool]


def test_pins_outlast_a_switch_a_reset_and_a_restart_but_not_the_dataset():
    app = verdict_page(dataset="first")
    assert verdict_of(app, PINNED) == "drop"
    pin(app)
    for name, wanted in (("second", "drop"), ("first", "keep")):
        labelled(app.selectbox, "Dataset").set_value(name)
        finished(app)
        assert verdict_of(app, PINNED) == wanted

    labelled(unfolded(app, "settings").selectbox, "The label that names users").set_value("team")
    assert "from users like these 3" in finished(app)
    labelled(unfolded(app, "settings").button, "Reset these to their defaults").click()
    said = finished(app)
    assert "users like these" not in said and f"Always keep: {code(PINNED)}" in said

    restarted = verdict_page()
    assert labelled(restarted.selectbox, "Dataset").value == "first"
    assert verdict_of(restarted, PINNED) == "keep"

    remove_dataset("first")
    import_dataset(frame(routine(TOOLS[:4], 120)), "first", catalog=catalog(TOOLS))
    assert verdict_of(verdict_page(dataset="first"), PINNED) == "drop"


def test_neither_another_tab_nor_a_link_replaces_what_was_saved():
    other = verdict_page(dataset="first", risk="0.3")
    pin(verdict_page(dataset="first"))
    labelled(other.selectbox, "Config to paste, for").set_value("codex")
    finished(other)
    saved = verdict_page(dataset="first").session_state["choices"]
    assert saved == {"dataset": "first", "pins": (PINNED,), "client": "codex"}


def test_a_value_out_of_range_and_a_damaged_file_leave_the_page_working(sac_home):
    (sac_home / "datasets" / "first" / "settings.json").write_text('{"risk": 7')
    app = start(dataset="first").run()
    assert "could not be read" in app.toast[0].value
    box = labelled(unfolded(app, "settings").number_input, "Success is a reward of at least")
    box.set_value(1e20).run()
    assert "out of range" in app.toast[0].value and not app.error


def test_the_lab_offers_no_catalog_that_it_would_refuse():
    app = start(dataset="first").run().switch_page("views/lab.py").run()
    labelled(app.number_input, "Tools (M)").set_value(2).run()
    assert not app.error and not app.exception
    assert labelled(app.number_input, "That matter (k)").value == 1


def test_a_page_leaves_out_the_option_that_the_terminal_names(sac_command):
    import_dataset(frame(routine(TOOLS, 20), reward=[0] * 20), "failed")
    assert "--success-at" in sac_command("analyze", "failed")[2]
    said = finished(verdict_page(dataset="failed"))
    assert "lower that level." in said and "--" not in said
    quoted = f"It said {code('Stop.' + hint('--now'))}."
    assert without_hints(quoted + hint("--map a=`b`") + " Done.") == quoted + " Done."


def test_options_are_named_only_in_hints_and_for_the_terminal():
    def options_in(node):
        named = getattr(node, "name", None) or getattr(getattr(node, "func", None), "id", None)
        is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        if named in ("hint", "command_line") or is_docstring:
            return
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield from re.findall(r"(?:^|[ `(])(--[a-z][\w-]*)", node.value)
        for child in ast.iter_child_nodes(node):
            yield from options_in(child)

    sources = [
        path
        for package in ("sac_analysis", "sac_dashboard")
        for path in Path(str(files(package))).rglob("*.py")
        if path.parent.name != "cli" and path.name != "server.py"
    ]
    found = {path: set(options_in(ast.parse(path.read_text("utf-8")))) for path in sources}
    assert len(found) > 100
    installer = {"--extra"}  # of `uv sync`, which no page can do for the user
    assert not {path: options for path, options in found.items() if options - installer}


def test_settings_that_link_to_another_file_leave_it_alone(sac_home, tmp_path):
    (mine := tmp_path / "notes.txt").write_text("mine")
    (sac_home / "datasets" / "first" / "settings.json").symlink_to(mine)
    app = verdict_page(dataset="first")
    pin(app)
    assert verdict_of(app, PINNED) == "keep"
    assert mine.read_text() == "mine"


def test_an_unreadable_file_blocks_drops_until_it_is_ruled_out_on_data(tmp_path):
    (folder := tmp_path / "logs").mkdir()
    frame(routine(TOOLS[:4], 120)).to_csv(folder / "calls.csv", index=False)
    (folder / "cache.db").write_bytes(b"SQLite format 3\0" + bytes(100))
    import_dataset(folder, "doubted", catalog=catalog(TOOLS))
    app = verdict_page(dataset="doubted")
    assert "could not be read, and may call 4 tools" in finished(app)
    assert verdict_of(app, PINNED) == "unknown"

    assert "Could not read `cache.db`" in finished(app.switch_page("views/data.py"))
    app.multiselect[0].set_value(["cache.db"]).run()
    labelled(app.button, "Stop keeping tools for these").click()
    assert "Could not read" not in finished(app) and not app.multiselect
    finished(app.switch_page("views/verdict.py"))
    assert verdict_of(app, PINNED) == "drop"


def test_values_button_applies_the_cheapest_list_and_its_prices_are_filled_in():
    tools = catalog([f"s/t{n}" for n in range(35)])
    for tool in tools:
        tool["inputSchema"]["title"] = "x" * 2400
    rows = frame([["s/t0", f"s/t{5 + task % 30}"] for task in range(300)], model=["gpt-4o"] * 300)
    import_dataset(rows, "large_tools", catalog=tools)
    app = start(dataset="large_tools").run().switch_page("views/value.py")
    assert "Load 1 tool and let the agent search" in finished(app)
    assert labelled(unfolded(app, "prices").number_input, "A million input tokens").value == 2.5
    labelled(app.number_input, "A million cached tokens").set_value(1.0)
    assert "$" not in finished(app)
    labelled(app.button, "Keep the cheapest list (1 tool)").click()
    finished(app)
    assert "Keep 1," in finished(app.switch_page("views/verdict.py"))
