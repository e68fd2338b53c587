"""What a dataset keeps of a log's text. Every credential here is made up."""

import json
import random

import pandas as pd
import pytest

from sac_analysis.errors import SacError
from sac_analysis.logs.privacy import digests, error_patterns, masked, names_a_secret
from sac_analysis.logs.read import read
from sac_analysis.logs.sql import query
from sac_analysis.logs.store.datasets import import_dataset
from tests.logs import sessions

SECRET = "Zq7" * 8


@pytest.mark.parametrize(
    "text",
    [
        "use sk-ant-{}",
        "ghp_{} expired",
        "postgres://ann:{}@db/shop",
        "Authorization: Bearer {}",
        "export SHOP_API_KEY={}",
        "my password is {}.",
        '{{"client_secret": "{} x", "n": 1}}',
        r'{{"body": "{{\"token\": \"{}\"}}"}}',
        "curl -s -u ann:{} example.com",
        "-----BEGIN RSA PRIVATE KEY-----\n{}\n-----END RSA PRIVATE KEY-----",
    ],
)
def test_a_credential_is_masked_once_and_json_stays_json(text):
    safe = masked(pd.Series(["plain", text.format(SECRET)]))
    assert SECRET not in safe[1]
    assert masked(safe).tolist() == ["plain", safe[1]]
    if text.startswith("{"):
        json.loads(safe[1])


def test_talk_about_credentials_is_left_alone():
    texts = [
        "Reset my password",
        "The token is invalid",
        "max_tokens=500",
        "a task-list for sk-learn",
    ]
    assert masked(pd.Series(texts)).tolist() == texts
    secret = ["auth", "JWT", "passwd", "connection_string", "aws_access_key_id", "apiKeys"]
    harmless = ["author", "auth_method", "input_tokens", "tokens", "passed"]
    assert list(filter(names_a_secret, secret + harmless)) == secret
    settings = [*secret, "PGPASSWORD", "STRIPE_KEY", "--api-key", "X-Auth-Id", "SENTRY_DSN"]
    assert all(names_a_secret(name, loosely=True) for name in settings)
    assert not any(names_a_secret(name, loosely=True) for name in ("HOME", "--port", "REGION"))


def test_arguments_hash_alike_however_their_json_is_written():
    spaced = digests('{"b": {"y": 1, "x": "\\u00e9"}, "a": 1}')
    assert spaced == digests({"a": 1, "b": {"x": "é", "y": 1}})
    other = digests({"a": 2, "b": {"x": "é", "y": 1}})
    assert (other.hashes[:8] == spaced.hashes[:8], other.hashes[8:] == spaced.hashes[8:]) == (0, 1)


def test_an_errors_pattern_has_none_of_its_values():
    errors = {
        "Total is 305, but paid 25.50\nat line 2": "Total is <n>, but paid <n>",
        "Can't open /home/ann/tax.pdf for 'Ann Lee'": "Can't open <path> for <text>",
        '{"error": {"message": "No order W-12 of ann@example.com"}}': "No order <id> of <id>",
        "Traceback (most recent call last):\n  File \"a.py\"\nKeyError: 'ann'": "KeyError: <text>",
    }
    assert error_patterns(pd.Series(list(errors))).tolist() == list(errors.values())


def stored(sac_home):
    """All the text in every table of the dataset."""
    tables = query(
        "log", "SELECT table_name FROM duckdb_tables() WHERE schema_name = 'stored'"
    ).rows
    every = [f"SELECT t::VARCHAR FROM stored.{name} t" for (name,) in tables]
    return json.dumps(query("log", " UNION ALL ".join([*every, "SELECT details FROM about"])).rows)


def test_no_credential_is_saved_or_quoted(sac_home):
    key = f"sk-{SECRET}"
    row = {"episode_id": key, "tool": f'login(pin="{SECRET}")', "task_text": f"Use {key}"}
    row |= {"passwd": SECRET, "client": key, "arguments": json.dumps({key: key})}
    catalog = [{"name": "x", "description": f"Such as {key}"}]
    import_dataset(pd.DataFrame([row]), "log", catalog=catalog, keep_content=True)
    assert "Use [masked]" in (text := stored(sac_home))
    assert SECRET not in text
    with pytest.raises(SacError, match=r"holds `\[masked\]`"):
        read(pd.DataFrame([row | {"reward": key}]))


def test_a_pattern_is_kept_from_its_third_task_and_content_only_if_asked(sac_home, tmp_path):
    rng, paths = random.Random(0), []
    for number in range(3):
        (*opening, call, result), *_ = sessions.transcript(rng, number)
        call["message"]["content"][0]["input"] = {"city": "Lisbon"}
        result["message"]["content"][0] |= {"is_error": True, "content": f"Sold out {number}"}
        paths.append(sessions.save(tmp_path / f"{number}.jsonl", [[*opening, call, result]]))
    import_dataset(paths[:2], "log")
    assert "error_pattern" not in read(paths[:2]).calls
    assert not any(word in stored(sac_home) for word in ("Sold out", "Lisbon"))
    import_dataset(paths[2], "log", keep_content=True)
    sql = "SELECT error_pattern, arguments, result, argument_hashes.city FROM calls ORDER BY result"
    patterns, arguments, results, hashes = zip(*query("log", sql).rows, strict=True)
    assert patterns == ("Sold out <n>",) * 3
    assert (arguments, results) == (('{"city":"Lisbon"}', None, None), ("Sold out 2", None, None))
    assert len(set(hashes)) == 1
    assert hashes[0] != int.from_bytes(digests({"city": "Lisbon"}).hashes, "little")
