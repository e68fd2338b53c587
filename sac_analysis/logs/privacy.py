"""What is kept of a log's text: no credentials, hashes for arguments, and patterns for errors."""

import re
from functools import lru_cache
from hashlib import sha256
from typing import Any

import msgspec
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sac_analysis.logs.credentials import BY_CONTEXT, BY_SHAPE

TASKS_FOR_PATTERN = 3  # An error that fewer tasks met may still quote one person's data.
# A model that writes a whole call where the name belongs: login(user="bob", pin="1234").
CALL_AS_NAME = re.compile(r"""(?s)^([^\s({]+) ?[({].*["'=].*""")

_SECRET_WORD = (
    r"pass(word|wd|phrase|code)|pwd|secret|token|jwt|auth|authorization|bearer|cookie|dsn"
    r"|credential|(api|access|secret|private)_?key(_id)?|conn(ection)?_?str(ing)?"
    r"|(database|db)_ur[il]"
)
_SECRET_NAME = re.compile(rf"(^|_)({_SECRET_WORD})(?<!_token)s?(_(header|value|hash))?$|_token$")
_MAYBE_SECRET = re.compile(f"{_SECRET_WORD}|key|passw")


def masked(texts: pd.Series, *, by_context: bool = True) -> pd.Series:
    """The texts with each credential replaced by `credentials.MASK`.

    Args:
        texts: A text column.
        by_context: Also mask whatever follows ``password=`` and the like. Without it, only what
            has a credential's own shape is masked, which leaves JSON and ids intact.
    """
    if not len(texts):
        return texts
    rules = BY_SHAPE + BY_CONTEXT if by_context else BY_SHAPE
    column = pa.array(texts, pa.large_string())
    hit = pc.match_substring_regex(column, "|".join(f"(?:{pattern})" for pattern, _ in rules))
    if not pc.any(hit).as_py():
        return texts
    found = column.filter(hit)
    for pattern, mask in rules:
        found = pc.replace_substring_regex(found, pattern, rf"\1{mask}")
    result = texts.copy()
    result[hit.fill_null(False).to_numpy(zero_copy_only=False)] = found.to_pylist()
    return result


def names_a_secret(header: str, *, loosely: bool = False) -> bool:
    """Whether what has this name holds credentials, as ``passwd`` and ``apiKeys`` do.

    Args:
        header: A column's, variable's or option's name.
        loosely: Where a false alarm costs nothing: also ``PGPASSWORD`` and ``STRIPE_KEY``.
    """
    if loosely:
        return bool(_MAYBE_SECRET.search(header.casefold().replace("-", "_")))
    words = re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", header).casefold())
    return bool(_SECRET_NAME.search("_".join(words))) and words != ["tokens"]


class Digests(msgspec.Struct, gc=False):
    """A call's arguments without their text."""

    names: tuple[str, ...]
    hashes: bytes  # eight bytes for each name


_decode = msgspec.json.Decoder().decode
_encode = msgspec.json.Encoder(order="sorted", enc_hook=str).encode


def digests(arguments: Any, key: bytes = b"") -> Digests | None:
    """A hash of each argument's value, whatever the spacing, escapes and order of its JSON.

    Arguments that are no JSON object count as one, named "". Without the ``key``, nobody can test
    a guess against a hash; a dataset applies its own on saving.
    """
    if arguments is None or type(arguments) is Digests:
        return arguments
    try:
        if isinstance(arguments, (msgspec.Raw, bytes, str)):
            if not len(arguments):
                return None
            arguments = _decode(arguments)
        if type(arguments) is not dict:
            arguments = {"": arguments}
        names = _shared(tuple(arguments))
        hashes = [sha256(key + _encode(arguments[name])).digest()[:8] for name in names]
        return Digests(names, b"".join(hashes))
    except (ValueError, TypeError, RecursionError):
        return Digests(("",), sha256(key + as_text(arguments).encode()).digest()[:8])


@lru_cache(maxsize=4096)
def _shared(names: tuple[str, ...]) -> tuple[str, ...]:
    """One sorted tuple for all the calls that have these names."""
    "".join(names).encode()  # Refuses names that are not text.
    return tuple(sorted(names))


def as_text(content: Any) -> str:
    """Arguments or a result as text, JSON if they were decoded."""
    if content is None or isinstance(content, Digests):
        return ""
    if isinstance(content, msgspec.Raw | bytes):
        return bytes(content).decode(errors="replace")
    try:
        content = content if isinstance(content, str) else _encode(content).decode()
    except (ValueError, TypeError, RecursionError):
        content = ascii(content)
    return str(content.encode(errors="replace").decode())


_LONGEST_PATTERN = 200
_VARIABLE = (
    (r"</?(?:tool_use_error|error)>", ""),
    (r"""(?s)^\s*\{.*?"(?:message|error|detail)"\s*:\s*"((?:[^"\\]|\\.)+).*""", r"\1"),
    (r"(?s)^\s*Traceback \(most recent call last\):\n(?:[ \t][^\n]*\n)*(\S)", r"\1"),
    (r"(?s)^\s*([^\r\n]*).*", r"\1"),
    (r"""(^|\W)(?:"[^"]*(?:"|$)|'[^']*(?:'|$)|`[^`]*(?:`|$)|“[^”]*”|‘[^’]*’)""", r"\1<text>"),
    (r"\{.*", "<text>"),
    (r"[^\s<>(]*[/\\][^\s<>,)]*|[\w-]{2,}\.[a-z]{1,4}\b", "<path>"),
    (r"[\w.+-]+@\S+", "<id>"),
    (r"[\w#-]*(?:[A-Za-z_][\w-]*\d|\d[\w-]*[A-Za-z_])[\w-]*", "<id>"),
    (r"\d+(?:[.,:-]\d+)*", "<n>"),
    (r"\s+", " "),
)


def error_patterns(errors: pd.Series) -> pd.Series:
    """Each error's first line, with credentials, numbers, ids, paths and quoted text masked.

    Of a JSON error that is its message, and of a Python traceback its exception.
    """
    column = pa.array(masked(errors), pa.large_string())
    for pattern, mask in _VARIABLE:
        column = pc.replace_substring_regex(column, pattern, mask)
    column = pc.utf8_trim_whitespace(pc.utf8_slice_codeunits(column, 0, _LONGEST_PATTERN))
    return pd.Series(column, dtype="str")
