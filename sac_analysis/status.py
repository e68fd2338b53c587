"""What a check can come to."""

from typing import Literal

Status = Literal["holds", "fails", "undecided", "not_applicable"]
