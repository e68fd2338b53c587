"""The tools that a text names, and those that best answer an agent's search."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import chain

import numpy as np

from sac_analysis.arrays import Bools, Floats, Ints
from sac_analysis.router import hashing
from sac_analysis.router.signals import Knowledge
from sac_analysis.router.sparse import find, flattened, largest
from sac_analysis.router.tools import Tools
from sac_analysis.terms import CAMEL, UNSPACED, terms

MEANING = 10  # a cosine of 0.1 is worth as much as the best match of words
CONTEXT = 0.1  # of the router's log-odds for the user's request
BY_DESCRIPTION = 2  # results in which history has no say, so that a tool never called is found

_WORD = rf"(?:[^\W{UNSPACED}]+|[{UNSPACED}]+)"
_IDENTIFIER = re.compile(rf"{_WORD}(?:(?:[-./:]|(?<=_)|(?=_)){_WORD})*")
_NAMESPACE = re.compile(r"__|[./:]")
_LONGEST_NAME = 256  # characters; bounds the work on a pasted blob
_ENDS = 10_000  # characters; what lies between those of a longer text is a pasted document
_PREFIXES = ("mcp__", "functions.", "select:")
# What shows that a name of one word, such as "time", is meant as a name.
_BEFORE = re.compile(r"(?:`|\btool(?::| named| called) +['\"]?)$", re.IGNORECASE)
_AFTER = re.compile(r"\(\)|['\"]? tool\b", re.IGNORECASE)
_BEFORE_IN_QUERY = re.compile(r"(?:\b(?:use|using|call|tool) +|['\"])$", re.IGNORECASE)
_FILLER = re.compile(
    r"(?:an?|and|call|find|for|get|give|i|load|me|need|or|please|select:?|the|use|want) ",
    re.IGNORECASE,
)


def named(tools: Tools, text: str) -> Ints:
    """The places of the tools that a user's message names unmistakably, in order of mention.

    A name that is one word counts only where it is marked, as in "the time tool" or in backticks.
    """
    places = (place for claimants in _mentions(tools, text, False) for place in claimants)
    return np.array([*dict.fromkeys(places)], dtype=np.intp)


def search(
    knowledge: Knowledge,
    query: str,
    context: Floats | None,
    allowed: Bools,
    most: int,
) -> Ints:
    """The places of the best tools for a query: those that it names, and then by score.

    Args:
        knowledge: The catalog and the past requests.
        query: What the agent asked for.
        context: (M,) each tool's log-odds for the user's latest message, if there was one.
        allowed: (M,) the tools that may be returned.
        most: How many are returned, unless fewer are allowed.
    """
    split = terms(query)
    kind, hashes = flattened(hashing.features(split))
    match = _match(knowledge, query, split)
    scores = match + np.sqrt(knowledge.memory.called_by_similar(kind, hashes))
    if context is not None:
        scores += CONTEXT * context
    scores = (scores - scores.min() + 1) * allowed
    described = largest(match * allowed, BY_DESCRIPTION).tolist()
    # Where servers share a name, each name gets one result before any gets a second.
    turns = {
        (turn, mention): place
        for mention, places in enumerate(_mentions(knowledge.tools, query, True))
        for turn, place in enumerate(np.take(places, largest(scores[places], most)).tolist())
    }
    asked = [*dict.fromkeys(turns[key] for key in sorted(turns))]
    found = [*dict.fromkeys(asked + described + largest(scores, most).tolist())][:most]
    rest = sorted(found[len(asked) :], key=lambda place: -scores[place])
    return np.array(asked[:most] + rest, dtype=np.intp)


def _match(knowledge: Knowledge, query: str, split: list[str]) -> Floats:
    """(M,) how well each definition answers the query. A word counts as often as it is said."""
    words = [*map(hashing.word, split)]
    said = np.array([*words, *chain.from_iterable(map(hashing.pieces, split))], dtype=np.uint32)
    hashes, times = np.unique(said, return_counts=True)
    bm25 = knowledge.descriptions.match(hashes, times.astype(np.float32)).relative()
    places, found = find(knowledge.descriptions.features, np.array([*{*words}], dtype=np.uint32))
    name, server = knowledge.names.combine(places[found]), bm25.server_words[knowledge.tools.group]
    match = bm25.words + bm25.pieces + (name + server) / 2
    if knowledge.meanings:
        cosines = knowledge.meanings.match(query)
        match += MEANING * (cosines - cosines.mean())
    return match


def _mentions(tools: Tools, text: str, is_query: bool) -> Iterator[list[int]]:
    """For each name in the text, the tools that have it."""
    if is_query and len(text) <= _LONGEST_NAME and (whole := tools.spelt(text.strip())):
        yield whole
        return
    if len(text) > 2 * _ENDS:
        text = f"{text[:_ENDS]}\n{text[-_ENDS:]}"
    matches = _IDENTIFIER.finditer(text)
    if not is_query:  # for speed: nearly all of a message is plain words that name nothing
        known = tools.spellings[1]
        matches = (m for m in matches if m[0].casefold() in known or not m[0].isalnum())
    found = [(match, *_lookup(tools, match[0])) for match in matches]
    only_names = is_query and all(
        places or _FILLER.match(text, match.start()) for match, places, _ in found
    )
    for match, places, certain in found:
        if not places:
            continue
        before = text[max(match.start() - 20, 0) : match.start()]
        marked = _BEFORE.search(before) or _AFTER.match(text, match.end())
        listed = only_names and not _FILLER.match(text, match.start())
        if certain or marked or listed or (is_query and _BEFORE_IN_QUERY.search(before)):
            yield places


def _lookup(tools: Tools, identifier: str) -> tuple[list[int], bool]:
    """The tools spelt so, if need be without some namespaces; and whether it cannot be prose."""
    if len(identifier) > _LONGEST_NAME:
        return [], False
    places = tools.spelt(identifier)
    if identifier.isalnum():
        return places, any(CAMEL.search(tools.rows[place].name) for place in places)
    if not places and (separator := _NAMESPACE.search(identifier)):
        places, certain = _lookup(tools, identifier[separator.end() :])
        return places, certain or identifier.lower().startswith(_PREFIXES)
    return places, True
