"""Telling a user's request from the fixed text that a wrapper sends with it.

One message cannot show what is boilerplate, so this runs on a whole log. A dataset keeps each
first message as it was.
"""

from os.path import commonprefix

import numpy as np
import pandas as pd

_SHORTEST = 100  # characters; a shorter opening may be how people phrase the request
_FEWEST = 5  # distinct requests
_SHARE = 0.8  # of them, since a log may hold a few sessions from outside the wrapper
_SAMPLE = 500


def requests(first: pd.Series, messages: pd.DataFrame) -> tuple[pd.Series, list[str]]:
    """Each episode's request, and a note if that is not simply its first message.

    Args:
        first: Each episode's first message, "" if it has none.
        messages: Users' later messages, with ``episode`` and ``text``, in order.
    """
    sample = _sample(first)
    if not sample:
        return first, []
    usual = max(sample, key=sample.count)
    if len(usual) >= _SHORTEST and sample.count(usual) >= _SHARE * len(sample):
        second = messages.drop_duplicates("episode").set_index("episode")["text"]
        second = second.reindex(first.index).where(first == usual)
        # A scheduled prompt recurs too, but nobody follows it with a request.
        if second.count() >= _SHARE * (first == usual).sum() and second.nunique() >= _FEWEST:
            note = "Most first messages are one fixed text, so the next message is the request."
            return second.fillna(first), [note]
    distinct = list(set(sample))
    if len(distinct) < _FEWEST:
        return first, []
    opening = _shared_lines(distinct)
    ending = _shared_lines([said.removeprefix(opening)[::-1] for said in distinct])[::-1]
    if not opening and not ending:
        return first, []
    note = (
        f"Most first messages hold the same {len(opening + ending):,} characters, which were not "
        "taken as part of the request."
    )
    return first.str.removeprefix(opening).str.removesuffix(ending).str.strip(), [note]


def _sample(first: pd.Series) -> list[str]:
    written = np.flatnonzero(first != "")
    return first.iloc[written[:: len(written) // _SAMPLE + 1]].tolist()


def _shared_lines(texts: list[str]) -> str:
    """The longest run of whole lines with which `_SHARE` of the texts start, if it is long."""
    texts, span = sorted(texts), int(np.ceil(_SHARE * len(texts))) - 1
    # Sorted texts share whatever the first and the last of them do.
    shared = max(map(commonprefix, zip(texts, texts[span:], strict=False)), key=len)
    shared = shared[: shared.rfind("\n") + 1]
    return shared if len(shared) >= _SHORTEST else ""
