import threading
import time
from dataclasses import replace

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


def test_steps_that_differ_only_in_a_constant_or_a_default_are_told_apart():
    study = sac.Study(log([["a"]]))
    steps = [study.step(lambda s: 1), study.step(lambda s: 2)]
    steps += [study.step(lambda s, n=n: n) for n in (3, 4)]
    assert [step() for step in steps] == [1, 2, 3, 4]


def test_a_study_among_the_arguments_is_known_by_its_content():
    """As when the Compare page's other dataset gets corrected outcomes."""
    study = sac.Study(log([["a"]]))
    others = [sac.Study(log([["a"]], reward=[reward])) for reward in (0, 1)]
    assert repr(others[0]) == repr(others[1])

    def reward(_, given):
        return given["sides"][0].log.episodes["reward"][0]

    assert [study.step(reward, {"sides": (other, True)})() for other in others] == [0, 1]


def test_an_argument_whose_repr_is_abridged_is_refused():
    study = sac.Study(log([["a"]]))
    for argument in (study.log.calls, [study.usage()]):
        with pytest.raises(TypeError, match="cannot identify"):
            study.step(lambda s, x: x, argument)()


def test_a_verdict_names_its_own_log_and_filter_where_the_episodes_are_the_same(tmp_path):
    data = log(routine(list("abcdef"), 40), model=["x", "y"] * 20, team=["p", "q"] * 20)
    for name, label, value in [("one", "model", "x"), ("one", "team", "p"), ("two", "team", "p")]:
        study = sac.Study(replace(data, name=name), cache=tmp_path).where({label: value})
        verdict = study.verdict()
        assert verdict.basis.name == name
        assert f"{label}={value}" in " ".join(verdict.warnings)


def test_the_folder_is_made_and_only_results_are_evicted_from_it(tmp_path, monkeypatch):
    folder = tmp_path / "new" / "results"
    Doubler(folder).double(1)
    assert (len(list(folder.iterdir())), folder.stat().st_mode & 0o077) == (1, 0)
    (folder / "my-run.result").write_text("mine")
    monkeypatch.setattr("sac_analysis.cache.MOST_BYTES_ON_DISK", 0)
    Doubler(folder).double(2)
    assert [file.name for file in folder.iterdir()] == ["my-run.result"]
