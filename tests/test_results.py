import threading
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

import sac_analysis as sac
from sac_analysis.cache import Results, Step
from sac_analysis.files import write_whole
from sac_analysis.words import code, listing, one_line, percent, spans
from tests.logs_by_hand import log, routine

CALLS = []


def slow_double(x):
    CALLS.append(x)
    time.sleep(0.02)
    return 2 * x


def test_a_result_is_computed_once_across_threads_and_restarts(tmp_path):
    CALLS.clear()
    step = Step(Results(tmp_path), slow_double, (4,))
    threads = [threading.Thread(target=step) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert Step(Results(tmp_path), slow_double, (4,))() == 8
    assert CALLS == [4]
    for file in tmp_path.iterdir():
        file.write_bytes(file.read_bytes()[:3])
    assert Step(Results(tmp_path), slow_double, (4,))() == 8
    assert CALLS == [4, 4]


def test_a_setting_renames_only_what_depends_on_it():
    study = sac.Study(log(routine(list("abcdef"), 40), model=["x", "y"] * 20))
    other = study.replace(coverage=0.5)
    assert other.sweep.key == study.sweep.key != study.replace(seed=1).sweep.key
    assert other.keep().size < study.keep().size
    assert study.where({"model": "x"}).usage().n_episodes == 20


@pytest.mark.parametrize(
    "settings", [{"coverage": 90}, {"risk": float("nan")}, {"max_tools": 0}, {"covrage": 0.9}]
)
def test_a_bad_setting_is_named(settings):
    with pytest.raises(sac.SacError, match=next(iter(settings))):
        sac.Study(log([["a"]]), **settings)


def test_a_failed_write_leaves_the_old_file_and_no_litter(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    write_whole(tmp_path / "f", "old")
    with pytest.raises(sac.SacError, match="exists"):
        write_whole(tmp_path / "f", "new")
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(sac.SacError, match="No space"):
        write_whole(tmp_path / "f", "new", overwrite=True)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@given(st.text("`a <>*\n", min_size=1), st.text("`b\\"))
def test_users_text_comes_back_whole_from_a_sentence(first, second):
    marked = [piece for piece, is_code in spans(f"x {code(first)}, {code(second)}.") if is_code]
    assert marked == [one_line(first), one_line(second)]


def test_words():
    shares = [0, 0.0004, 0.02, 0.034, 0.42, 0.996, 0.9999, 1]
    expected = ["0%", "under 0.1%", "2%", "3.4%", "42%", "99.6%", "over 99.9%", "100%"]
    assert [percent(share) for share in shares] == expected
    assert listing(list("abcde"), 2) == "`a`, `b` and 3 more"
