"""Files, DataFrames or a saved dataset, to a Log."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from sac_analysis.lazy import lazy_imports
from sac_analysis.logs.inputs import CatalogSource, Source, gather, items
from sac_analysis.logs.loading import joined, load, masking_errors, no_catalog, revised
from sac_analysis.logs.log import Log
from sac_analysis.logs.options import Options
from sac_analysis.logs.records import SourceFile
from sac_analysis.logs.store.assembly import assemble
from sac_analysis.logs.store.contents import Contents, tidy

with lazy_imports(globals()):
    from sac_analysis.logs.store import datasets as store


def read(
    source: Source,
    *,
    catalog: CatalogSource | None = None,
    offered: Source | None = None,
    outcomes: Source | None = None,
    columns: Mapping[str, str] | None = None,
    score: str | None = None,
    dispatch: Mapping[str, str] | None = None,
    dates: str | None = None,
    where: Mapping[str, str | Sequence[str]] | None = None,
) -> Log:
    """Read a log, and save nothing.

    Args:
        source: Files, folders or DataFrames, or a saved dataset's name.
        catalog: The tools on offer: files, or a list of definitions or names.
        offered: A table of which episodes saw which tools.
        outcomes: A table of episode ids and outcomes.
        columns: Our name for a column -> your header, or "" to do without it.
        score: Which of several scores is the outcome.
        dispatch: A dispatcher tool -> its argument that holds the real tool's name.
        dates: "day-first", "month-first" or "year-first", for dates such as 01/02/24.
        where: A label -> the value, or values, that an episode must have.
    """
    options = Options(columns or {}, score, dispatch or {}, dates)
    contents = read_contents(source, catalog, offered, outcomes, options)
    saved = store.saved_name(source) or ""
    return replace(assemble(contents, saved or title(source)), dataset=saved).where(where or {})


@masking_errors()
def read_contents(
    source: Source,
    catalog: CatalogSource | None,
    offered: Source | None,
    outcomes: Source | None,
    options: Options,
    *,
    whole: bool = False,
) -> Contents:
    """What `read` makes its Log of. For ``whole``, see `open_contents`."""
    saved = store.saved_name(source)
    inputs = gather(None if saved else source, catalog, offered, outcomes, options)
    if not saved:
        new = load(inputs, no_catalog())
        assert new  # Otherwise it refuses.
        return revised(new, no_catalog(), inputs, 1)
    contents = store.open_contents(saved, whole=whole)
    if not (inputs.catalogs or inputs.offered or inputs.outcomes):
        return contents
    number = int(contents.episodes["imported"].max()) + 1
    return revised(tidy(joined(contents, inputs)), contents.catalog, inputs, number)


def title(source: Source) -> str:
    """The name of a log that is read from this source."""
    first, *others = items(source)
    if isinstance(first, pd.DataFrame):
        return "DataFrame"
    path = Path(first.name) if isinstance(first, SourceFile) else Path(first).resolve()
    name = path.name.encode(errors="replace").decode()
    return f"{name} and {len(others)} more" if others else name
