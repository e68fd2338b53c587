from sac_analysis.logs.store.datasets import datasets, import_dataset
from tests.dashboard.test_pages import TOOLS, finished, start
from tests.logs_by_hand import frame, routine


def labelled(widgets, label):
    return next(widget for widget in widgets if widget.label == label)


def test_like_my_log_answers_and_opens_a_log_with_its_truth():
    import_dataset(frame(routine(TOOLS, 60), reward=[0, 1] * 30), "mine")
    app = start(dataset="mine", like="true").switch_page("views/lab.py")
    app.query_params.update(dataset="mine", like="true")
    app.run()
    while not app.number_input:
        app.run()
    labelled(app.number_input, "Effect").set_value(0.02)
    text = finished(app)
    assert "among 8" in text and "Your log has 60 episodes" in text
    labelled(app.number_input, "Episodes").set_value(50)
    labelled(app.button, "Open it").click().run()
    assert not app.exception
    assert app.session_state["choices"]["dataset"] == datasets()[0].name
    assert (datasets()[0].episodes, datasets()[0].tools) == (50, 8)
