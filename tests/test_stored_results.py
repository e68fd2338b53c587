"""Results on disk are checksummed data: they come back whole, or are computed again."""

import hashlib
import inspect
import os
import pickle
import sys
from dataclasses import fields, is_dataclass
from datetime import UTC, date, datetime

import msgspec
import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array, issparse

import sac_analysis as sac
from sac_analysis import cache, codec
from sac_analysis.router.embeddings import Meanings
from sac_analysis.simulate.example import example_files
from tests.logs_by_hand import log, routine


def assert_same(a, b):
    assert type(a) is type(b)
    if is_dataclass(a):
        for field in fields(a):
            assert_same(getattr(a, field.name), getattr(b, field.name))
    elif isinstance(a, pd.DataFrame):
        pd.testing.assert_frame_equal(a, b, check_exact=True, check_freq=False)
    elif isinstance(a, pd.Series):
        pd.testing.assert_series_equal(a, b, check_exact=True, check_freq=False)
    elif isinstance(a, dict | Exception):
        assert_same(*(list(x.items()) if isinstance(x, dict) else x.args for x in (a, b)))
    elif isinstance(a, list | tuple):
        for pair in zip(a, b, strict=True):
            assert_same(*pair)
    elif issparse(a):
        assert_same(a.toarray(), b.toarray())
    elif isinstance(a, np.ndarray | float):
        np.testing.assert_array_equal(a, b, strict=True)
    else:
        assert a is b or a == b


STORED = [
    name
    for name, method in vars(sac.Study).items()
    if getattr(method, "store", False) and inspect.unwrap(method).__code__.co_argcount == 1
]


def test_every_stored_result_comes_back_whole_without_being_computed(tmp_path, monkeypatch):
    for name, text in example_files(0, 400).items():
        (tmp_path / name).write_text(text, "utf-8")
    example, folder = sac.read(tmp_path), tmp_path / "results"
    folder.mkdir()

    def results():
        study = sac.Study(example, cache=folder)
        return [cache.attempt(getattr(study, name)) for name in STORED]

    first = results()
    assert len(first) > 25
    monkeypatch.setattr(cache.Step, "_compute", None)
    assert_same(first, results())


TIMES = pd.to_datetime(["2026-01-02 03:04", None], utc=True)
FRAME = pd.DataFrame(
    {
        "text": ["é", None],
        "objects": pd.Series([("a", 1), ["b"]], dtype=object),
        "object text": pd.Series(["a", "b"], dtype=object),
        "gaps": pd.array([1, None], dtype="Int64"),
        "kind": pd.Categorical(["x", None], ["y", "x"], ordered=True),
        "time": TIMES,
        "naive": TIMES.tz_localize(None),
        0.5: np.array([np.nan, np.inf], dtype=np.float32),
    }
)


@pytest.mark.parametrize(
    "value",
    [
        FRAME, FRAME[:0], FRAME[[]], FRAME.set_index(["text", "time"]), FRAME.set_index("time"),
        FRAME["kind"], FRAME.set_axis([3, 3]), {("a", 0.5): [np.int32(1), np.True_, np.str_("a")]},
        [TIMES[0], pd.NaT, pd.NA, pd.Timedelta(days=1), date.min, datetime(2026, 1, 2, tzinfo=UTC)],
        np.arange(6).reshape(2, 3).T, np.zeros((0, 3)), csr_array(np.eye(2)), frozenset("ab"),
        sac.Lacks("No outcomes."), float("nan"),
    ],
)  # fmt: skip
def test_each_kind_of_data_comes_back(value):
    assert_same(value, codec.decode(codec.encode(value)))


def test_a_result_that_is_not_data_is_an_error_in_tests(tmp_path):
    class Owner:
        def _scope(self):
            return cache.Scope(cache.Results(tmp_path), "", {})

        @cache.stored
        def function(self):
            return [print]

    with pytest.raises(cache.NotStored, match="builtin_function"):
        Owner().function()
    with pytest.raises(codec.NotData):
        codec.encode(Meanings("a/model", np.zeros(1)))


@pytest.fixture
def cached(tmp_path):
    """A log, its verdict, and the file that holds that."""
    data = log(routine(list("abcdef"), 40))
    verdict = sac.Study(data, cache=tmp_path).verdict()
    (file,) = [file for file in tmp_path.iterdir() if b"Verdict" in file.read_bytes()]
    return data, verdict, file


def test_a_flipped_bit_or_a_cut_is_recomputed_and_repaired(cached):
    data, verdict, file = cached
    whole, rng = file.read_bytes(), np.random.default_rng(0)
    for place in [0, 40, *rng.integers(len(whole), size=38)]:
        damaged = bytearray(whole)
        damaged[place] ^= 1 << rng.integers(8)
        file.write_bytes(damaged if place % 8 else damaged[:place])
        assert_same(verdict, sac.Study(data, cache=file.parent).verdict())
        assert file.read_bytes() == whole


def test_another_results_file_under_this_name_is_not_believed(cached):
    data, verdict, file = cached
    sac.Study(data, cache=file.parent, coverage=0.5).verdict()
    (other,) = set(file.parent.glob(f"{file.name.partition('-')[0]}*")) - {file}
    other.replace(file)
    assert_same(verdict, sac.Study(data, cache=file.parent).verdict())


def test_a_folder_from_someone_else_runs_nothing_and_overwrites_nothing(cached, tmp_path_factory):
    data, verdict, file = cached
    outside = tmp_path_factory.mktemp("outside")

    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(outside / "made"),)

    header, payload = file.read_bytes().partition(b"\n")[0], pickle.dumps(MakesAFolder())
    checksum = hashlib.sha256(file.stem.encode() + payload).digest()
    for content in (payload, header + b"\n" + checksum + payload):
        file.write_bytes(content)
        assert_same(verdict, sac.Study(data, cache=file.parent).verdict())
    (outside / "notes").write_text("mine")
    file.unlink()
    file.symlink_to(outside / "notes")
    assert_same(verdict, sac.Study(data, cache=file.parent).verdict())
    assert {path.name: path.read_text() for path in outside.iterdir()} == {"notes": "mine"}


@pytest.mark.parametrize(
    ("module", "name", "names"),
    [
        ("collections", "OrderedDict", []),
        ("colorsys", "rgb_to_hsv", []),
        ("sac_analysis.intervals", "wilson", ["share", "n"]),
        ("sac_analysis.intervals", "Interval", ["estimate", "low", "__class__"]),
        ("sac_analysis.router.router", "Path", []),
        ("sac_analysis.cache", "Step", ["function", "owner", "arguments", "keywords"]),
        ("sac_analysis.router.embeddings", "Meanings", ["model", "vectors"]),
    ],
)
def test_only_a_results_type_is_built(module, name, names):
    def record(module, name, names):
        values = ["dict", ["list", *names], ["list", *[1] * len(names)]]
        return codec.decode(msgspec.msgpack.encode(["record", module, name, values]))

    imported = set(sys.modules)
    assert record("sac_analysis.intervals", "Interval", ["estimate", "low", "high"]).low == 1
    with pytest.raises(ValueError, match="not a stored result"):
        record(module, name, names)
    assert not {"colorsys", "sac_analysis.router.embeddings"} & (set(sys.modules) - imported)


def test_bytes_are_never_taken_for_pointers():
    with pytest.raises(ValueError, match="not a stored result"):
        codec.decode(msgspec.msgpack.encode(["array", ["tuple", 1], "|O", b"\1" * 8]))
