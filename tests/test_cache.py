import threading
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

import sac_analysis as sac
from sac_analysis.cache import Results, Scope, stored
from sac_analysis.files import write_whole
from sac_analysis.words import code, listing, one_line, percent, spans
from tests.logs_by_hand import log, routine

CALLS = []


class Doubler:
    def __init__(self, folder):
        self.results = Results(folder)

    def _scope(self):
        return Scope(self.results, "", {})

    @stored
    def double(self, x):
        CALLS.append(x)
        time.sleep(0.02)
        return 2 * x


def test_a_result_is_computed_once_across_threads_and_restarts(tmp_path):
    CALLS.clear()
    doubler = Doubler(tmp_path)
    threads = [threading.Thread(target=doubler.double, args=(4,)) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert Doubler(tmp_path).double(4) == 8
    assert CALLS == [4]
    for file in tmp_path.iterdir():
        file.write_bytes(file.read_bytes()[:3])
    assert Doubler(tmp_path).double(4) == 8
    assert CALLS == [4, 4]


def test_a_setting_that_is_read_on_one_branch_counts_only_there():
    def pick(study):
        CALLS.append("pick")
        return study.setting.risk if study.setting.hard_cut else None

    CALLS.clear()
    study = sac.Study(log([["a"]]))
    settings = [(False, 0.1), (False, 0.2), (True, 0.1), (True, 0.2), (True, 0.1), (False, 0.3)]
    found = [study.replace(hard_cut=cut, risk=risk).step(pick)() for cut, risk in settings]
    assert found == [None, None, 0.1, 0.2, 0.1, None]
    assert len(CALLS) == 3


def test_a_step_is_told_apart_by_its_code_and_its_arguments():
    study, hidden = sac.Study(log([["a"]])), 1
    first = study.step(lambda s: 1)
    second = study.step(lambda s: 2)
    assert (first.ready, first(), first.ready, second.ready, second()) == (False, 1, True, False, 2)
    assert [study.step(lambda s, x: x, x)() for x in (1, 2)] == [1, 2]
    with pytest.raises(TypeError, match="closure"):
        study.step(lambda s: hidden)()


def test_a_setting_recomputes_only_what_depends_on_it():
    study = sac.Study(log(routine(list("abcdef"), 40), model=["x", "y"] * 20))
    other = study.replace(coverage=0.5)
    assert other.sweep() is study.sweep() is not study.replace(seed=1).sweep()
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
