"""A request as a list of terms, in any script."""

import re
import unicodedata

LONGEST_TEXT = 4000  # characters; a pasted document says little more about the request
# Thai, Lao, Myanmar, Khmer, kana, Han and Hangul do not set words apart, or not reliably.
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
# Python does not count the vowel signs of Indic scripts as letters.
_TERM = re.compile(rf"([{UNSPACED}]+)|((?:[^\W_{UNSPACED}]|[\u0900-\u0963\u0966-\u0dff])+)")
CAMEL = re.compile(r"(?<=[a-z])(?=[A-Z])")


def terms(text: str) -> list[str]:
    """Lower-case words; in scripts without spaces, each character and each pair of them."""
    text = CAMEL.sub(" ", unicodedata.normalize("NFKC", text[:LONGEST_TEXT])).casefold()
    found: list[str] = []
    for run, word in _TERM.findall(text):
        if word:
            found.append(word)
        else:
            found += [*run, *(run[i : i + 2] for i in range(len(run) - 1))]
    return found
