import pandas as pd

from sac_analysis.logs.store.datasets import import_dataset
from tests.dashboard.test_pages import finished, start

ODD = "![x](http://localhost/x) *b*"


def runs(tool, reward, first_day, **labels):
    times = pd.date_range(first_day, periods=40, freq="6h")
    columns = {"task_id": range(40), "tool": tool, "reward": reward, "timestamp": times}
    return pd.DataFrame({**columns, **labels})


def save(name, *parts):
    rows = pd.concat(parts, ignore_index=True)
    import_dataset(rows.assign(episode_id=rows.index), name)


def pick(app, label, shown):
    (box,) = (box for box in app.selectbox if box.label == label)
    box.select_index(box.options.index(shown))
    return finished(app)


def test_compare_holds_the_model_and_offers_periods_and_datasets():
    save(
        "trial",
        runs("find", 0, "2026-01-01", variant="old", model="small"),
        runs("find", 1, "2026-02-01", variant=ODD, model="small"),
        runs("find", 0, "2026-02-01", variant=ODD, model="tiny"),
    )
    save("later", runs("get", 1, "2026-03-01"))
    app = start(dataset="trial").run().switch_page("views/compare.py")
    assert f"`{ODD}` did better than `old`: success went from 0.0% to 100.0%" in finished(app)
    assert "Not a fair comparison" in pick(app, "Hold fixed", "Nothing")
    assert "needs two different sides" in pick(app, "After (B)", "old")
    assert "`before 2026-02-03`" in pick(app, "Compare by", "Two periods")
    assert "`later` did better than `trial`" in pick(app, "Compare by", "Another dataset")


def test_the_earlier_dataset_is_before_whichever_is_open_and_can_be_swapped():
    save("first", runs("find", 0, "2026-01-01").drop(columns="timestamp"))
    save("second", runs("find", 1, "2026-01-01").drop(columns="timestamp"))
    for name in ("first", "second"):
        app = start(dataset=name).run().switch_page("views/compare.py")
        finished(app)
        assert "`second` did better than `first`" in pick(app, "Compare by", "Another dataset")
    (swap,) = (toggle for toggle in app.toggle if toggle.label.startswith("Swap"))
    swap.set_value(True)
    assert "`first` did worse than `second`" in finished(app)


def test_drift_offers_the_verdict_since_the_change():
    later = runs(ODD, 1, "2026-02-01", task_id=range(40, 80))
    save("moved", runs("find", 1, "2026-01-01"), later)
    app = start(dataset="moved").run().switch_page("views/compare.py")
    app.query_params.update(dataset="moved", tab="Drift")
    text = finished(app)
    assert f"around 1 Feb 2026: `{ODD}` rose, and `find` fell" in text
    assert "since 1 Feb 2026, the verdict differs for 1 tool" in text
    assert "Keep 1, defer 1" in text
    assert len(app.get("download_button")) == 3
