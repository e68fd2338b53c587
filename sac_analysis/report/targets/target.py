"""What a target's module provides."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sac_analysis.verdict.verdict import Verdict


@dataclass(frozen=True)
class Draft:
    text: str
    notes: Sequence[str] = ()  # sentences, such as what the target cannot express
    spared: Sequence[str] = ()  # ids of tools that the text cannot remove or defer


@dataclass(frozen=True)
class Target:
    title: str
    file_name: str  # never that of the client's own file, which a download could replace
    language: str
    where: str  # a sentence
    write: Callable[[Verdict], Draft]
    configures: bool = True  # False for a report, which no client reads
