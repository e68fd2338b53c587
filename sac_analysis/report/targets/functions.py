"""The tools that stay, for the targets that hold whole definitions."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from sac_analysis.definitions import Entry, definition, is_function, legal_names, spoken_names
from sac_analysis.errors import Lacks
from sac_analysis.verdict.verdict import Verdict
from sac_analysis.words import code, listing


@dataclass(frozen=True)
class Function:
    id: str
    server: str
    name: str
    deferred: bool
    entry: Entry  # as the catalog has it

    @property
    def verbatim(self) -> bool:
        """Whether it is no function but an entry of the target's own, such as web search."""
        return not is_function(self.entry)

    def written(self, dialect: str) -> Entry:
        if self.verbatim:
            return {key: value for key, value in self.entry.items() if key != "defer_loading"}
        return definition(self.entry, self.name, dialect)


def staying(
    verdict: Verdict, is_own: Callable[[Entry], bool] = lambda _: False
) -> tuple[list[Function], list[str]]:
    """Every tool that is not dropped, in catalog order and under its raw name; and notes.

    ``is_own`` tells which entries other than functions the target takes as they are.
    """
    table = verdict.table[verdict.table["verdict"] != "drop"]
    functions: list[Function] = []
    builtins: list[str] = []
    undefined: list[str] = []
    for tool in table.itertuples():
        entry = json.loads(tool.definition or "{}")
        if is_function(entry) or is_own(entry):
            functions.append(
                Function(tool.id, tool.server, tool.name, tool.verdict != "keep", entry)
            )
        else:
            (builtins if tool.builtin else undefined).append(tool.id)
    if undefined:  # without its schema, or left out, the tool would stop working
        raise Lacks(
            "This target holds whole definitions, and there is none that it takes for "
            f"{listing(undefined)}. Add a catalog with each tool's schema (--catalog), or export "
            "csv for the list of names."
        )
    notes = []
    if builtins:
        notes.append(f"Built-in tools are not written: keep your own {listing(builtins)}.")
    if working := verdict.off_catalog.working["id"].tolist():
        notes.append(
            f"The catalog lacks {listing(working)}, which the agent called without a logged "
            "error. If such a tool is real, keep your own definition of it beside these."
        )
    if (table["offered_share"] < 1 - 1e-9).any():
        notes.append(
            "Episodes were offered different tools, and this lists them all. The saving assumes "
            "that you go on choosing among them as you do now."
        )
    return functions, notes


def array_functions(
    verdict: Verdict, is_own: Callable[[Entry], bool], reserved: Iterable[str] = ()
) -> tuple[list[Function], list[str]]:
    """`staying`, under legal names. Dropped tools take part, so no verdict changes a name."""
    functions, notes = staying(verdict, is_own)
    ids, *spellings = (verdict.table[c].tolist() for c in ("id", "server", "name", "logged_name"))
    spoken = dict(zip(ids, spoken_names(*spellings), strict=True))
    legal = dict(zip(ids, legal_names(ids, list(spoken.values()), reserved), strict=True))
    named = [f for f in functions if not f.verbatim]
    if shared := [spoken[f.id] for f in named if spoken[f.id] == f"{f.server}__{f.name}"]:
        notes.append(f"A name that servers share is written as server__name: {listing(shared)}.")
    if pairs := [
        f"{code(f.id)} as {code(legal[f.id])}" for f in named if legal[f.id] != spoken[f.id]
    ]:
        notes.append(
            f"The API would refuse some names, so your code must map back: {'; '.join(pairs)}."
        )
    return [replace(f, name=legal[f.id]) for f in functions], notes
