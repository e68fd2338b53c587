import time

from streamlit.testing.v1 import AppTest

from sac_analysis import progress

ENDED = []


def work(setting):
    """Setting 0 runs until it is stopped."""
    try:
        while setting == 0:
            progress.advance("Working")
            time.sleep(0.01)
        return f"result {setting}"
    finally:
        ENDED.append(setting)


def page(work, name):
    from functools import partial

    import streamlit as st

    from sac_dashboard import jobs

    setting = st.number_input("Setting", 0)
    st.text(jobs.run(f"{name}{setting}", partial(work, setting), "Job"))


def ended(setting):
    deadline = time.monotonic() + 30
    while setting not in ENDED and time.monotonic() < deadline:
        time.sleep(0.01)
    return setting in ENDED


def started(name):
    ENDED.clear()
    return AppTest.from_function(page, args=(work, name), default_timeout=60).run()


def test_a_new_setting_stops_the_old_job_and_shows_its_own_result():
    app = started("changed")
    assert app.text[0].value == "None"
    app.number_input[0].set_value(1).run()
    assert ended(0)
    assert ended(1)
    assert "result 1" in (app.text[0].value, app.run().text[0].value)


def test_a_job_can_be_stopped():
    app = started("stopped")
    app.button[0].click().run()
    assert ended(0)
    assert "stopped" in app.run().info[0].value
