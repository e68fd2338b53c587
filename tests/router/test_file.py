import io
import json
import subprocess
import sys
import zipfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sac_analysis as sac
from sac_analysis.router import hashing
from tests.logs_by_hand import log, sentences

REFUND = "please refund order 17"


def rewritten(path, name, change, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path) as archive:
        members = {member: archive.read(member) for member in archive.namelist()}
    members[name] = change(members[name])
    with zipfile.ZipFile(path, "w", compression) as archive:
        for member, content in members.items():
            archive.writestr(member, content)
    return path


def as_bytes(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def test_a_saved_router_is_the_same_router(router, saved, shop_log):
    loaded = sac.load_router(saved)
    assert loaded.scores(REFUND) == router.scores(REFUND)
    assert not any(name.startswith("/") for name in zipfile.ZipFile(saved).namelist())
    assert (loaded.measured, loaded.cutoff) == (router.measured, router.cutoff)
    assert loaded.to_bytes() == saved.read_bytes() == sac.Study(shop_log).router().to_bytes()
    assert saved.stat().st_mode & 0o077 == 0


def test_version_1_still_opens_and_scores_as_it_did():
    """Fitted to the generated shop log. Never regenerate it: users hold files like it."""
    old = sac.load_router(Path(__file__).with_name("version_1.router"))
    assert old.select(REFUND) == ["orders/find_order", "orders/refund_order"]
    scores = old.scores("refunding the zipped 天气 email")
    then = [0.04519, 0.235, 0.4393, 0.007279, 0.2893, 0.001673, 0.0006846, 0.0004653, 0.002075]
    assert list(scores.values()) == pytest.approx(then, rel=1e-3)


def test_version_2_still_opens_and_converses_as_it_did():
    """Of a generated shop log, with a pin, a limit and an added tool. Never regenerate it."""
    old = sac.load_router(Path(__file__).with_name("version_2.router"))
    chat = old.conversation()
    assert chat.fixed == ["orders/find_order", "admin/audit"]
    assert chat.request(REFUND) == ["orders/refund_order"]
    assert chat.called(["orders/find_order"]) == []
    assert chat.request("write an email in Polish") == ["translate", "mail/send_email"]
    assert chat.search("zip archive")[0] == "files/compress"
    assert old.for_server().conversation().fixed == [
        "orders/find_order",
        "mail/send_email",
        "mail/read_inbox",
        "train/huoche",
        "admin/audit",
    ]
    assert old.expected.missed_high == pytest.approx(0.04094, rel=1e-3)
    scores = old.scores("refunding the zipped 天气 email")
    then = [0.06846, 0.4154, 0.7531, 0.005581, 0.01145, 0.001112]
    assert list(scores.values())[:6] == pytest.approx(then, rel=1e-3)


def test_the_file_holds_no_request(router, saved, shop_log):
    for said in ("please", "buyer", "anything", "明天"):
        assert said.encode() not in saved.read_bytes()
        assert json.dumps(said)[1:-1].encode() not in saved.read_bytes()
    kept = set(router.knowledge.memory.features.tolist())
    assert hashing.word("buyer") in kept
    own_words = [text.split()[-1] for text in shop_log.episodes["task_text"]]
    assert not kept & set(map(hashing.word, own_words))


def requests_with(secret, tasks):
    """A router of 60 tasks, some with this word. Every piece of "sunflower" is in common words."""
    common = ["sunfish water", "unfled flower", "inflow order"]
    texts = [
        f"{common[n % 3]} {' '.join(['now'] * (n % 4))} {secret * (n < tasks)}" for n in range(60)
    ]
    episodes = [[f"shop/t{n % 3}"] for n in range(60)]
    # Each task runs twice, which must not count as two.
    tasks = [f"task-{n}" for n in range(60)]
    return sac.Study(log(episodes * 2, task_text=texts * 2, task_id=tasks * 2)).router()


@pytest.mark.parametrize("tasks", [1, 2, 4])
def test_what_is_remembered_does_not_depend_on_a_word_of_few_tasks(tasks):
    """So neither chaining pieces nor guessing can tell which word it was, or that there was one."""
    none, *others = (requests_with(word, tasks).knowledge for word in ("", "sunflower", "hunter"))
    assert set(hashing.pieces("sunflower")) <= set(none.memory.features.tolist())

    def remembered(memory):
        rows, columns, values = memory.vectors.entries(np.arange(len(memory.vectors)))
        vectors = [
            sorted(zip(columns[rows == n], values[rows == n], strict=True)) for n in set(rows)
        ]
        return memory.features.tolist(), memory.tasks.tolist(), sorted(vectors)

    assert all(remembered(other.memory) == remembered(none.memory) for other in others)


def test_a_request_that_was_retried_counts_as_one_task():
    texts = sentences(40)
    texts[10:10] = [f"{start} log in with the password hunter" for start in ("", "please") * 4]
    memory = (
        sac.Study(log([["shop/a"], ["shop/b"]] * 24, task_text=texts)).router().knowledge.memory
    )
    assert hashing.word("hunter") not in memory.features


def test_a_word_of_five_tasks_is_learnt_from():
    assert hashing.word("hunter") in requests_with("hunter", 5).knowledge.memory.features


def test_version_1_still_uses_a_word_that_two_tasks_had():
    memory = sac.load_router(Path(__file__).with_name("version_1.router")).knowledge.memory
    memory = replace(memory, tasks=np.full_like(memory.tasks, 2))
    assert (memory.spread(memory.features, own=False) == 2).all()


def test_routing_imports_nothing_heavy(saved):
    script = (
        "import sys; from sac_analysis.cli.main import main\n"
        f"try: main(['route', {str(saved)!r}, {REFUND!r}])\n"
        "except SystemExit: print(*sys.modules)"
    )
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    heavy = {"streamlit", "duckdb", "numba", "pandas", "scipy", "sklearn", "onnxruntime"}
    assert {"orders/refund_order", "numpy"} <= set(printed.split())
    assert not heavy & set(printed.split())


def test_a_newer_file_says_to_upgrade(saved):
    rewritten(saved, "router.json", lambda text: text.replace(b'"version": 2', b'"version": 3'))
    with pytest.raises(sac.SacError, match="newer release"):
        sac.load_router(saved)


@pytest.mark.parametrize(
    ("member", "change"),
    [
        ("router.json", lambda _: b"[]"),
        ("router.json", lambda _: b"[" * 100_000),
        ("router.json", lambda text: text.replace(b'"cutoff": ', b'"cutoff": NaN, "was": ')),
        ("router.json", lambda text: text.replace(b'"kin": ', b'"other": ')),
        ("memory/weights.npy", lambda _: as_bytes(np.array([print], dtype=object))),
        ("memory/weights.npy", lambda _: as_bytes(np.full(90, np.nan))),
        ("loading/list_only/fixed.npy", lambda _: as_bytes(np.array([9]))),
        ("loading/plan/fixed.npy", lambda _: as_bytes(np.array([-1]))),
        ("memory/called/columns.npy", lambda old: as_bytes(np.load(io.BytesIO(old)) + 10**6)),
    ],
)
def test_wrong_content_is_refused(saved, member, change):
    with pytest.raises(sac.SacError, match="damaged"):
        sac.load_router(rewritten(saved, member, change))


def test_a_compressed_or_missing_file_is_refused(saved):
    with pytest.raises(sac.SacError, match="damaged"):
        sac.load_router(rewritten(saved, "router.json", bytes, zipfile.ZIP_DEFLATED))
    with pytest.raises(sac.SacError, match="No such file"):
        sac.load_router(saved.with_name("other"))


@given(place=st.floats(0, 1, exclude_max=True) | st.floats(0.97, 0.9999), cut=st.booleans())
def test_damage_never_gives_other_scores(router, tmp_path_factory, place, cut):
    content = bytearray(router.to_bytes())
    at = int(place * len(content))
    content[at] ^= 0x55
    path = tmp_path_factory.getbasetemp() / "damaged.router"
    path.write_bytes(content[:at] if cut else content)
    with suppress(sac.SacError):
        assert sac.load_router(path).scores(REFUND) == router.scores(REFUND)
        assert not cut
