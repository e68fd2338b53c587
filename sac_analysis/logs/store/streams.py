"""The episodes that native readers yield, packed into columns as they come."""

from array import array
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import count
from math import isfinite, nan
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from sac_analysis.logs.catalog import definitions as catalogs
from sac_analysis.logs.catalog.names import name_table, text
from sac_analysis.logs.files.values import as_datetimes
from sac_analysis.logs.formats.registry import read_episodes
from sac_analysis.logs.options import Ambiguous, Options
from sac_analysis.logs.records import Episode, SourceFile, SourceInfo
from sac_analysis.logs.store.contents import Contents, call_table, offer_matrix, step_numbers
from sac_analysis.words import code, listing

_BATCH = 5_000
_TEXTS = ("id", "task_id", "task_text", "origin")


def read_native(
    files: Mapping[str, Sequence[SourceFile]], options: Options, catalog: pd.DataFrame
) -> Contents:
    """The result's catalog is ``catalog`` followed by the definitions that the log holds."""
    findings, packer = SourceInfo(), _Packer()
    terms = catalog["id"].tolist()
    for episode in read_episodes(files, findings, catalog=terms, dispatch=options.dispatch):
        packer.add(episode)
    catalog = catalogs.joined([catalog, catalogs.from_definitions(findings.definitions)])
    reward = packer.outcomes(options.score, findings.notes)
    return Contents(
        episodes=packer.episode_table(reward).assign(scanned=np.int32(len(catalog)), tabular=False),
        calls=packer.call_table(),
        names=packer.name_table(),
        labels=packer.label_table(),
        numbers=pd.DataFrame(index=pd.RangeIndex(len(reward))),
        offers=packer.offer_table(),
        catalog=catalog,
        mentioned=frozenset(text(findings.mentioned)),
        formats=tuple(sorted(packer.formats or files)),
        notes=tuple(text(findings.notes)),
    )


class _Packer:
    def __init__(self) -> None:
        self.texts: dict[str, list[str]] = {name: [] for name in _TEXTS}
        self.times, self.offer, self.lengths = array("d"), array("i"), array("i")
        self.calls: list[tuple[Any, ...]] = []  # those not yet packed
        self.batches: list[np.ndarray] = []  # step, name, error, latency and cost of each call
        self.names: dict[tuple[str, str, bool], int] = defaultdict(count().__next__)
        self.offers: dict[tuple[str, ...], int] = {}
        self.scores: dict[str, dict[int, float]] = defaultdict(dict)
        self.labels: dict[str, dict[int, str]] = defaultdict(dict)
        self.formats: set[str] = set()

    def add(self, episode: Episode) -> None:
        number, names = len(self.times), self.names
        self.calls += [
            (c.step, names[c.name, c.server, c.builtin], c.error, c.latency_ms, c.cost)
            for c in episode.calls
        ]
        self.lengths.append(len(episode.calls))
        if len(self.calls) > _BATCH:
            self._pack()
        for column, texts in self.texts.items():
            texts.append(getattr(episode, column))
        times = (call.time for call in episode.calls if call.time is not None)
        self.times.append(min(times, default=nan) if episode.time is None else episode.time)
        offered = episode.offered
        self.offer.append(
            -1 if offered is None else self.offers.setdefault(offered, len(self.offers))
        )
        for score, value in episode.scores.items():
            if isfinite(value):
                self.scores[score][number] = value
        for label, said in episode.labels.items():
            self.labels[label][number] = said
        self.formats.add(episode.format)

    def outcomes(self, score: str | None, notes: list[str]) -> np.ndarray:
        known = sorted(self.scores)
        if score and not known:
            notes.append(f"The log has no scores, so {code(score)} gave no outcome.")
        if known and (len(known) > 1 if score is None else score and score not in known):
            question = f"The log has these scores: {listing(known, 12)}. Which is the outcome?"
            fix = f"Say so with {code(f'--score {known[0]}')}."
            raise Ambiguous(question, fix, "score", [*known, ""])
        chosen = known[0] if known and score is None else score or ""
        reward = np.full(len(self.times), nan)
        if values := self.scores.get(chosen):
            reward[list(values)] = list(values.values())
            if chosen != "reward":
                notes.append(f"The score {code(chosen)} is the outcome.")
        return reward

    def episode_table(self, reward: np.ndarray) -> pd.DataFrame:
        said = {name: text(v) for name, v in self.texts.items() if name != "origin" or any(v)}
        return pd.DataFrame(said).assign(
            reward=reward,
            time=as_datetimes(np.asarray(self.times)),
            offer=np.asarray(self.offer, dtype=np.int32),
        )

    def call_table(self) -> pd.DataFrame:
        self._pack()
        episode = np.repeat(np.arange(len(self.lengths), dtype=np.int32), np.asarray(self.lengths))
        rows = np.concatenate(self.batches)
        rows[np.isinf(rows)] = nan
        step, name, *measures = rows[np.lexsort((rows[:, 0], episode))].T.copy()
        steps = step_numbers(episode, np.diff(step, prepend=0) != 0)
        return call_table(episode, steps, name, *measures)

    def name_table(self) -> pd.DataFrame:
        """The called names, and after them the offered ones."""
        rows = [*self.names, *((name, "", False) for name in self._offered_names())]
        return name_table([r[0] for r in rows], [r[1] for r in rows], [r[2] for r in rows])

    def offer_table(self) -> csr_array:
        numbers = {name: i for i, name in enumerate(self._offered_names(), len(self.names))}
        offer = np.repeat(np.arange(len(self.offers)), [len(names) for names in self.offers] or 0)
        name = np.fromiter((numbers[name] for names in self.offers for name in names), np.int32)
        return offer_matrix(offer, name, (len(self.offers), len(self.names) + len(numbers)))

    def label_table(self) -> pd.DataFrame:
        rows = range(len(self.times))
        labels = {
            name: text(said.get(row, "") for row in rows).astype("category")
            for name, said in zip(text(self.labels), self.labels.values(), strict=True)
        }
        return pd.DataFrame(labels, index=pd.RangeIndex(len(rows)))

    def _pack(self) -> None:
        self.batches.append(np.array(self.calls, dtype=np.float64).reshape(-1, 5))  # None is NaN
        self.calls = []

    def _offered_names(self) -> list[str]:
        return sorted({name for names in self.offers for name in names})
