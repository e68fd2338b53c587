"""What the user may say about how to read a source, and how reading asks for it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from sac_analysis.errors import SacError
from sac_analysis.words import code, listing

DATE_ORDERS = ("day-first", "month-first", "year-first")


class Ambiguous(SacError):
    """Reading needs the user to pick one of ``choices``; see `Options.answering`."""

    def __init__(
        self,
        question: str,
        fix: str,
        option: Literal["columns", "score", "dates"],
        choices: Sequence[str],
        column: str = "",
    ) -> None:
        super().__init__(f"{question} {fix}")
        self.question, self.option, self.column = question, option, column
        self.choices = tuple(choices)  # "" stands for "none of them"


@dataclass(frozen=True)
class Options:
    columns: Mapping[str, str] = field(default_factory=dict)  # our name -> their header, or ""
    score: str | None = None  # which score is the outcome; "" for none
    dispatch: Mapping[str, str] = field(default_factory=dict)  # tool -> argument with the real name
    dates: str | None = None  # how to read 01/02/2024
    keep_content: bool = False  # keep calls' arguments and results, with credentials masked

    def __post_init__(self) -> None:
        if self.dates not in (None, *DATE_ORDERS):
            raise SacError(f"Dates can be {listing(DATE_ORDERS)}, not {code(self.dates)}.")

    @property
    def mapping(self) -> Mapping[str, str]:
        """``columns``, in which a table's score is the column to read as ``reward``."""
        return self.columns if self.score is None else {"reward": self.score, **self.columns}

    def answering(self, asked: Ambiguous, choice: str) -> "Options":
        if asked.option == "columns":
            return replace(self, columns={**self.columns, asked.column: choice})
        if asked.option == "score":
            return replace(self, score=choice)
        return replace(self, dates=choice)
