"""How results are put into sentences.

A sentence is plain text in which users' text is marked by `code`. Each renderer splits it with
`spans` and escapes both kinds, so a tool's name can never become markup.
"""

import math
import re
import reprlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields
from numbers import Number
from typing import Any, Literal

_SPAN = re.compile(r"(?<!`)(`+)(?!`)(.+?)(?<!`)\1(?!`)")
_CONTROL = re.compile(r"[\s\x00-\x1f\x7f-\x9f]+")
_LONGEST = 300
_HINT = " On the command line: "

Status = Literal["holds", "fails", "undecided", "not_applicable"]
# Where a figure holds, by what was held out to measure it.
HELD_OUT = {"task": "in new tasks", "user": "for new users", "period": "in later periods"}


def one_line(text: object) -> str:
    """Without line breaks or terminal control codes, and cut short if long."""
    line = _CONTROL.sub(" ", str(text)).strip()
    return line if len(line) <= _LONGEST else line[: _LONGEST - 1] + "…"


def code(text: object) -> str:
    """Users' text as a one-line Markdown code span, fenced past any backticks that it holds."""
    line = one_line(text) or " "
    fence = "`" * (1 + max(map(len, re.findall("`+", line)), default=0))
    pad = " " if len(fence) > 1 else ""
    return f"{fence}{pad}{line}{pad}{fence}"


def spans(sentence: str) -> Iterator[tuple[str, bool]]:
    """The pieces of a sentence, each with whether `code` marked it."""
    at = 0
    for match in _SPAN.finditer(sentence):
        yield sentence[at : match.start()], False
        yield match[2].strip(), True
        at = match.end()
    yield sentence[at:], False


def hint(options: str) -> str:
    """A last sentence that names command-line options. Pages have controls, and leave it out."""
    return f"{_HINT}{code(options)}."


def without_hints(sentence: str) -> str:
    """The sentence without what `hint` added. Users' text is left alone."""
    kept, at = [], 0
    for match in _SPAN.finditer(sentence):
        if sentence.endswith(_HINT, at, match.start()):
            kept.append(sentence[at : match.start() - len(_HINT)])
            at = match.end() + len(".")
    return "".join([*kept, sentence[at:]])


def unmarked(sentence: str) -> str:
    """For a table's cell, which shows text literally."""
    return "".join(piece for piece, _ in spans(sentence))


def short_id(tool: str) -> str:
    """A tool's id without its server, where its name repeats that: ``mail/mail.send``."""
    server, _, name = tool.partition("/")
    return name if name.startswith((f"{server}.", f"{server}_", f"{server}-")) else tool


def short_ids(tools: Sequence[str]) -> dict[str, str]:
    """The `short_id` of each of these that has one, unless another would read the same."""
    short = {tool: short_id(tool) for tool in tools}
    uses = Counter(short.values())
    return {tool: name for tool, name in short.items() if name != tool and uses[name] == 1}


def renamed(sentence: str, names: Mapping[str, str]) -> str:
    """The sentence with those of its marked texts replaced that are keys of ``names``."""
    return _SPAN.sub(
        lambda span: code(names[text]) if (text := span[2].strip()) in names else span[0], sentence
    )


def listing(items: Sequence[object], most: int = 3) -> str:
    """``a``, ``a and b``, or ``a, b, c and 4 more``, each item marked by `code`."""
    shown = [code(item) for item in items[:most]]
    if len(items) > most:
        shown.append(f"{len(items) - most:,} more")
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def count(number: float, noun: str, plural: str | None = None) -> str:
    """``1 task`` or ``1,200 tasks``."""
    return f"{number:,.0f} {noun if round(number) == 1 else plural or noun + 's'}"


def percent(share: float) -> str:
    """``42%``, with a decimal near 0 and 100 so that "almost" never reads as "none" or "all"."""
    if 0 < share < 0.001:
        return "under 0.1%"
    if 0.999 < share < 1:
        return "over 99.9%"
    decimals = 1 if abs(share) < 0.1 or 0.99 < share < 1 else 0
    return f"{100 * share:.{decimals}f}".removesuffix(".0") + "%"


def at_least(share: float) -> str:
    """A lower limit as `percent` writes it, but rounded down: 89.51% is "89%"."""
    steps = 1000 if abs(share) < 0.1 or share > 0.99 else 100
    return percent(math.floor(share * steps + 1e-9) / steps)


def at_most(share: float) -> str:
    """An upper limit as `percent` writes it, but rounded up: 4.91% is "5%"."""
    steps = 1000 if abs(share) < 0.1 or share > 0.99 else 100
    return percent(math.ceil(share * steps - 1e-9) / steps)


def number(value: float | None) -> str:
    """Three significant figures, or a dash where there is no value."""
    if value is None or not math.isfinite(value):
        return "–"
    return f"{value:,.0f}" if 100 <= abs(value) < 1e12 else f"{value:.3g}"


def rounded(value: float) -> str:
    """A rough count, to two significant figures: ``12,000``."""
    return f"{float(f'{value:.2g}'):,.0f}"


def dollars(amount: float) -> str:
    """``$1,415.79`` or ``$0.0041``."""
    if 0 < amount < 0.01:
        return f"${amount:.{1 - math.floor(math.log10(amount))}f}"
    return f"${amount:,.2f}"


def money(amount: float, currency: str = "$") -> str:
    """An estimate: ``$1,416``, ``$20.10`` or ``−0.0041``. The user's own currency has no sign."""
    size = abs(amount)
    digits = f"{size:,.0f}" if size >= 100 else dollars(size).removeprefix("$")
    return f"{'−' * bool(amount < 0)}{currency}{digits}"


def short_repr(result: Any) -> str:
    """A dataclass's fields: numbers and short texts by value, and the rest by type and size."""

    def short(value: Any) -> str:
        if isinstance(value, float):
            return f"{value:.3g}"
        if value is None or isinstance(value, Number):
            return str(value)
        if isinstance(value, str):
            return reprlib.repr(value)
        shape = (
            [len(value)] if isinstance(value, list | tuple | dict) else getattr(value, "shape", ())
        )
        return f"<{type(value).__name__} {'×'.join(map(str, shape))}".rstrip() + ">"

    shown = (f"{f.name}={short(getattr(result, f.name))}" for f in fields(result) if f.repr)
    return f"{type(result).__name__}({', '.join(shown)})"
