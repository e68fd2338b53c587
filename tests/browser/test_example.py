import json
import re

import pandas as pd

from benchmarks.browser import TITLES, download, pick, settle, tab, upload, visit

PAGES = [title for title in TITLES if title != "Lab"]


def test_the_verdict_ends_in_a_config(page, address):
    page.goto(f"{address}/verdict")
    dropped = int(re.search(r"Keep \d+, defer \d+ \(load on demand\), drop (\d+)", settle(page))[1])
    pick(page, "Config to paste", "Claude Code")
    config = json.loads(download(page, "Download config"))
    assert list(config["permissions"]) == ["deny"]
    assert 0 < len(config["permissions"]["deny"]) <= dropped


def test_a_lambda_picked_on_the_path_sets_the_verdict_and_survives_a_reload(page, address):
    page.goto(f"{address}/path")
    before = re.search(r"the list has (\d+) tools", settle(page))[1]
    for _ in range(6):
        page.get_by_role("slider").press("ArrowLeft")
    page.wait_for_function(f"!document.body.innerText.includes('list has {before} tools')")
    tools = re.search(r"the list has (\d+) tools", settle(page))[1]
    page.get_by_role("button", name="Use this λ").click()
    assert f"Keep {tools}," in settle(page)
    page.reload()
    assert f"Keep {tools}," in settle(page)


def test_markup_in_names_and_requests_stays_text(page, address, chromium, tmp_path):
    """Its links point at this server, on a path that nothing else asks for."""
    lure = f"{address}/lure"
    names = [f"![x]({lure})", f"<img src={lure}>", "__init__", "`a`:material/x:", "=1+1", "$a$|b"]
    rows = [
        (f"e{n}", f"task{n // 4}", names[(n * k + n // 4) % 6], names[n % 2], names[n // 4 % 6])
        for n in range(160)
        for k in (1, 2)
    ]
    frame = pd.DataFrame(rows, columns=["episode_id", "task_id", "tool", "variant", "task_text"])
    frame["server"] = "</script><b>s"
    frame["reward"] = 1 - frame["tool"].eq(names[1]).groupby(frame["episode_id"]).transform("max")
    frame["timestamp"] = pd.Timestamp("2026-01-01") + pd.to_timedelta(frame.index // 2, "h")
    (folder := tmp_path / "markup").mkdir()
    frame.to_csv(folder / "traces.csv", index=False)

    asked = []
    page.on("request", lambda request: asked.append(request.url))
    upload(page, address, folder)
    for title in PAGES:
        visit(page, title)
        assert not page.locator("[href*='/lure'], [src*=lure]").count(), title
    assert not [url for url in asked if url.startswith(lure)]
    assert f"<img src={lure}>" in visit(page, "Verdict")

    report = tmp_path / "report.html"
    report.write_text(download(page, "Download report"), "utf-8")
    with tab(chromium, report.as_uri()) as reader:
        reader.goto(report.as_uri())
        assert all(name in reader.inner_text("body") for name in names)
        assert not reader.locator("[href*=lure], [src*=lure]").count()
