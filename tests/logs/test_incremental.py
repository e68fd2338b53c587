"""Reading only the transcripts that changed gives what reading them all gives."""

import errno
import gzip
import json
import os
import random
import stat
import zipfile
from hashlib import sha256

import pytest

from sac_analysis import read
from sac_analysis.errors import SacError
from sac_analysis.logs import incremental
from sac_analysis.logs.incremental import read_transcripts
from tests.logs.formats.agent_writers import AGENTS
from tests.logs.formats.writers import NATIVE, Run, Use
from tests.logs.sessions import random_id, save, transcript


class Computer:
    """A folder of transcripts, and the names of the files that the last scan read."""

    def __init__(self, folder, cache):
        self.folder, self.cache, self.opened = folder, cache, []
        folder.mkdir()

    def scan(self):
        def each(work, batches):
            files = (file for batch in batches for group in batch for _, file in group)
            self.opened += [os.path.basename(file.name) for file in files]  # noqa: PTH119
            return map(work, batches)

        self.opened = []
        log, whole = read_transcripts([self.folder], self.cache, each), read(self.folder)
        assert (log.fingerprint, log.unreadable) == (whole.fingerprint, whole.unreadable)
        return log

    def write(self, name, items):
        (path := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        return save(path, items)


@pytest.fixture
def computer(tmp_path, sac_home):
    return Computer(tmp_path / "projects", sac_home / "scans" / "agent.cache")


def changed(items, **fields):
    return [[line | fields for line in item] for item in items]


def session(number, *, calls=None, says="", deferred=None, project="shop"):
    """``calls`` renames every call, and ``says`` is its argument."""
    items = changed(transcript(random.Random(number), number), cwd=f"/home/me/{project}")
    for line in (line for item in items for line in item if line["type"] == "assistant"):
        use = line["message"]["content"][0]
        use |= {"name": calls or use["name"], "input": {"text": says} if says else use["input"]}
    if deferred is not None:
        listed = {"type": "deferred_tools_delta", "addedNames": deferred}
        items[0].append(items[0][0] | {"message": None, "attachment": listed})
    return items


@pytest.mark.parametrize("seed", range(3))
def test_any_series_of_changes(computer, monkeypatch, seed):
    monkeypatch.setattr(incremental, "_LEAST_BYTES", 15_000)
    rng, files = random.Random(seed), {}

    def new(number):
        tools = [f"mcp__{server}__{server}_tool" for server in ("crm", "mail", "wiki")]
        return session(
            number,
            calls=rng.choice([None, "Bash", *tools]),
            says=rng.choice(["", "run crm_tool", "run mail_tool"]),
            deferred=rng.choice([None, rng.sample(tools, rng.randint(0, 2))]),
            project=rng.choice(["shop", "site"]),
        )

    for number in range(6):
        files[f"{number}.jsonl"] = items = new(number)
        computer.write(f"{number}.jsonl", items)
    kinds = ["grow", "replace", "truncate", "delete", "fork", "resume", "helper", "cut"]
    for number, kind in enumerate(rng.sample(kinds, len(kinds)), 6):
        computer.scan()
        assert computer.cache.exists()  # It did not fall back to reading all.
        name, more = rng.choice(list(files)), new(number)
        items = files[name]
        own, other = items[0][0]["sessionId"], f"{random_id(rng)}.jsonl"
        if kind == "delete":
            del files[name]
            (computer.folder / name).unlink()
        elif kind == "cut":
            with (computer.folder / name).open("a") as file:
                file.write('{"message": {"content": [{"type": "tool_use", "id": "x", "na')
        else:
            name, items = {
                "grow": (name, items + changed(more, sessionId=own)),
                "replace": (name, more),
                "truncate": (name, items[:1]),
                "fork": (other, changed(items[:1] + more, sessionId=other[:-6])),
                "resume": (other, changed(items[-1:] + more, sessionId=other[:-6])),
                "helper": (f"agent-{number}.jsonl", changed(more, sessionId=own, isSidechain=True)),
            }[kind]
            files[name] = items
            computer.write(name, items)
    computer.scan()
    assert computer.cache.exists()


def test_only_a_changed_session_is_read_again_with_its_forks_and_sub_agents(computer):
    for number in range(3):
        computer.write(f"{number}.jsonl", session(number))
    own = session(0)[0][0]["sessionId"]
    computer.write("0/subagents/a.jsonl", changed(session(3), sessionId=own, isSidechain=True))
    assert (len(computer.scan().episodes), len(computer.opened)) == (3, 4)
    assert (len(computer.scan().episodes), computer.opened) == (3, [])
    computer.write("4.jsonl", session(4))
    assert (len(computer.scan().episodes), computer.opened) == (4, ["4.jsonl"])
    computer.write("fork.jsonl", changed(session(0) + session(5), sessionId="fork"))
    assert len(computer.scan().episodes) == 4
    assert set(computer.opened) == {"0.jsonl", "a.jsonl", "fork.jsonl"}


def test_an_edit_that_keeps_the_size_and_the_time(computer):
    path = computer.write("0.jsonl", session(0, calls="Read"))
    before = path.stat()
    computer.scan()
    path.write_text(path.read_text().replace("Read", "Edit"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert computer.scan().tools["id"].tolist() == ["Edit"]


def test_a_file_that_is_written_or_renamed_during_a_scan_is_read_again(computer):
    path, own = computer.write("0.jsonl", session(0)), session(0)[0][0]["sessionId"]

    def each(work, batches):
        parts = list(map(work, batches))
        computer.write("0.jsonl", session(0) + changed(session(1), sessionId=own))
        return parts

    before = read_transcripts([computer.folder], computer.cache, each)
    assert len(computer.scan().calls) > len(before.calls)
    path.rename(path.with_name("1.jsonl"))
    assert (len(computer.scan().episodes), computer.opened) == (1, ["1.jsonl"])


def test_a_full_disk_leaves_no_half_written_cache(computer, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    computer.write("0.jsonl", session(0))
    monkeypatch.setattr(incremental.pa.ipc, "new_stream", full)
    assert (len(computer.scan().episodes), computer.cache.exists()) == (1, False)


def test_old_arguments_are_searched_for_a_new_tool_until_they_are_deleted(computer):
    naming = computer.write("0.jsonl", session(0, calls="Bash", says="cli purge_all"))
    computer.scan()
    computer.write("1.jsonl", session(1, calls="Bash", deferred=["mcp__db__purge_all"]))
    assert computer.scan().tools["mentioned"].tolist() == [True, False]
    naming.unlink()
    assert (computer.scan().tools["mentioned"].any(), computer.opened) == (False, [])


def test_the_cache_is_private_and_holds_no_more_than_a_dataset(computer, sac_home):
    def failing(number):
        items = session(number, says="confidential")
        items[0][0]["message"]["content"] = f"Task {number}, with password=hunter2"
        items[0][2]["message"]["content"][0] |= {"is_error": True, "content": "Jo Bloggs is ill"}
        return computer.write(f"{number}.jsonl", items)

    failing(0), failing(1)
    computer.scan()
    unkeyed = [sha256(said).digest()[:8] for said in (b'"confidential"', b"Jo Bloggs is ill")]
    for private in (b"hunter2", b"confiden", b"Bloggs", os.fsencode(computer.folder), *unkeyed):
        assert private not in computer.cache.read_bytes()
    assert not any(stat.S_IMODE(path.stat().st_mode) & 0o077 for path in sac_home.rglob("*"))
    third = failing(2)
    assert (computer.scan().calls["error_pattern"] == "Jo Bloggs is ill").sum() == 3
    third.unlink()
    computer.scan()
    assert not any(gone in computer.cache.read_bytes() for gone in (b"Bloggs", b"Task 2"))


def test_arguments_in_place_of_a_name_stay_out_of_the_catalog_and_the_cache(computer):
    login = 'mcp__shop__login(pin="hunter2")'
    for number, deferred in enumerate([["mcp__shop__find"], ["mcp__crm__find"]]):
        computer.write(f"{number}.jsonl", session(number, calls=login, deferred=deferred))
    assert set(computer.scan().tools["id"]) == {"shop/find", "crm/find", "shop/login([masked])"}
    assert b"hunter2" not in computer.cache.read_bytes()


def test_a_damaged_cache_another_key_or_no_home_means_reading_all(computer, sac_home, monkeypatch):
    computer.write("0.jsonl", session(0))
    computer.scan()
    whole = computer.cache.read_bytes()
    encrypted = bytearray(whole)
    encrypted[whole.rindex(b"PK\1\2") + 8] |= 1
    for damaged in (b"", whole[:-99], whole.replace(b"Generated", b"Generator"), encrypted):
        computer.cache.write_bytes(damaged)
        assert (len(computer.scan().episodes), computer.opened) == (1, ["0.jsonl"])
    (sac_home / "hash.key").unlink()
    assert (len(computer.scan().episodes), computer.opened) == (1, ["0.jsonl"])
    monkeypatch.setenv("SAC_HOME", str(computer.folder / "0.jsonl" / "home"))
    computer.cache = computer.folder / "0.jsonl" / "home" / "agent.cache"
    assert len(computer.scan().episodes) == 1


def test_a_new_file_without_episodes_or_without_calls(computer):
    computer.write("summary.jsonl", [[{"type": "summary", "leafUuid": "x"}]])
    with pytest.raises(SacError, match="no episodes"):
        computer.scan()
    computer.write("0.jsonl", [session(0)[0][:1]])
    assert computer.scan().calls.empty
    computer.write("1.jsonl", session(1))
    computer.scan()
    computer.write("other.jsonl", [[{"type": "summary", "leafUuid": "y"}]])
    assert (len(computer.scan().episodes), computer.opened) == (2, ["other.jsonl"])
    computer.write("2.jsonl", [session(2)[0][:1]])
    assert len(computer.scan().episodes) == 3


def test_files_other_than_plain_transcripts(computer):
    packed = computer.write("0.jsonl", session(0))
    packed.with_suffix(".gz").write_bytes(gzip.compress(packed.read_bytes()))
    packed.write_text(json.dumps({"type": "summary", "leafUuid": "x"}))
    assert (len(computer.scan().episodes), computer.cache.exists()) == (1, True)
    with zipfile.ZipFile(computer.folder / "old.zip", "w") as archive:
        archive.write(computer.write("1.jsonl", session(1)))
    assert (len(computer.scan().episodes), computer.cache.exists()) == (2, False)


@pytest.mark.parametrize(
    "kind", ["codex", "gemini", "qwen-code", "copilot-cli", "cursor transcript", "openclaw"]
)
def test_the_other_agents(computer, kind):
    for number in (2, 0, 1):
        run = Run(number, [[Use("find", {"n": number % 2})], [Use("book", error=True)]])
        (computer.folder / f"{run.id}.jsonl").write_text((NATIVE | AGENTS)[kind]([run]))
        computer.scan()
        assert computer.opened == [f"{run.id}.jsonl"]
