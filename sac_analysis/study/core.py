"""The steps that every question shares: the log, its usage, the path and the keep list."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar

from sac_analysis.cache import Results, Step
from sac_analysis.errors import SacError
from sac_analysis.features.choice import ChoiceDesign, choice_design
from sac_analysis.features.usage import Usage, build_usage
from sac_analysis.logs.log import Log
from sac_analysis.report.blocks import Section
from sac_analysis.selection.keep import KeepSet, choose_keep
from sac_analysis.selection.profile import HeldOutLoss, held_out_loss
from sac_analysis.selection.sweep import Sweep, sweep_choice
from sac_analysis.settings import changed, make_settings

Result = TypeVar("Result")
Sections = dict[str, Step[Section]]  # by title, in reading order


class Core:
    """Each result is a `Step`: call it for the value, or ask whether it is ``ready``."""

    def __init__(self, log: Log, *, cache: Path | None = None, **settings: Any) -> None:
        """``settings`` are those of `Settings`; results are kept in the folder ``cache``."""
        if not isinstance(log, Log):
            raise SacError("A Study takes a log. Write sac.Study(sac.read(...)).")
        self.log = log
        self.settings = make_settings(settings)
        self._results = Results(cache)

    def replace(self, **changes: Any) -> Self:
        """The same log with other settings. Results that they do not affect are shared."""
        other = copy.copy(self)
        other.settings = make_settings({**changed(self.settings), **changes})
        return other

    def where(self, filters: Mapping[str, str | Sequence[str]]) -> Self:
        """The same settings on the episodes that have these labels."""
        other = copy.copy(self)
        other.log = self.log.where(filters)
        return other

    def step(
        self,
        function: Callable[..., Result],
        *arguments: Any,
        save: bool = True,
        tolerant: bool = False,
    ) -> Step[Result]:
        """``function(*arguments)``, on demand. Do not ``save`` what holds the log's own arrays."""
        return Step(self._results, function, arguments, save, tolerant)

    @property
    def data(self) -> Step[Log]:
        log = self.log
        return Step(self._results, lambda: log, (), save=False, identity=log.fingerprint)

    @property
    def usage(self) -> Step[Usage]:
        s = self.settings
        return self.data.then(
            build_usage, s.success_at, s.aliases, s.user_label, s.same_users, s.typical
        )

    @property
    def design(self) -> Step[ChoiceDesign]:
        s = self.settings
        return self.usage.then(choice_design, s.rows, s.beta, s.history, s.budget)

    @property
    def sweep(self) -> Step[Sweep]:
        """The choice model's path, on the whole log and on each fold."""
        return self.step(sweep_choice, self.design, self.settings.seed)

    @property
    def held_out_loss(self) -> Step[HeldOutLoss]:
        return self.step(held_out_loss, self.design, self.sweep, self.settings.seed)

    @property
    def keep(self) -> Step[KeepSet]:
        s = self.settings
        limits = (s.coverage, s.pins, s.max_tools, s.max_tokens, s.lam, s.hard_cut)
        return self.step(choose_keep, self.usage, self.sweep, *limits)
