"""Calls that hide in a table's arguments, behind a dispatcher or a code-running tool."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from sac_analysis.errors import SacError
from sac_analysis.logs.cells import Cells
from sac_analysis.logs.formats.loose import word
from sac_analysis.logs.formats.mentions import Mentions
from sac_analysis.logs.names import text
from sac_analysis.words import code, count

_BATCH = 10_000


def mentioned_in(columns: Sequence[Cells], catalog: pd.DataFrame) -> frozenset[str]:
    """The ids of the catalog's tools that these columns name."""
    if not columns or not len(catalog):
        return frozenset()
    mentions = Mentions(catalog["id"].tolist())
    for cells in columns:
        for start in range(0, len(cells.values), _BATCH):
            mentions.scan(" ".join(cells.values[start : start + _BATCH].to_pylist()))
    return frozenset(mentions.found())


def dispatched(
    tool: Cells,
    server: Cells | None,
    arguments: Sequence[Cells],
    dispatch: Mapping[str, str],
    notes: list[str],
) -> tuple[Cells, Cells | None]:
    """The tool and server columns, with each dispatcher replaced by the tool that it ran."""
    if not dispatch:
        return tool, server
    names = tool.texts()
    ids = names if server is None else server.texts() + "/" + names
    for dispatcher, argument in dispatch.items():
        rows = np.flatnonzero((names == dispatcher) | (ids == dispatcher))
        if not len(rows):
            notes.append(f"{code(tool.file)} has no call of the dispatcher {code(dispatcher)}.")
            continue
        texts = zip(*(cells.texts(rows).tolist() for cells in arguments), strict=True)
        real = text(max(word(cell, argument) for cell in row) for row in texts)
        if not (found := (real != "").to_numpy()).any():
            raise SacError(
                f"{tool.place(rows[0])}: no call of {code(dispatcher)} has an argument "
                f"{code(argument)}. The table needs an {code('arguments')} column of JSON objects."
            )
        tool = _overwritten(tool, rows[found], real[found].tolist())
        if server is not None:  # The dispatcher's server is not the real tool's.
            server = _overwritten(server, rows[found], [""] * int(found.sum()))
        notes.append(
            f"Read {count(found.sum(), 'call')} of {code(dispatcher)} as the tool that "
            f"{code(argument)} names."
        )
    return tool, server


def _overwritten(cells: Cells, rows: np.ndarray, texts: list[str]) -> Cells:
    codes = cells.codes.copy()
    codes[rows] = len(cells.values) + np.arange(len(rows))
    values = pa.concat_arrays([cells.values, pa.array(texts, cells.values.type)])
    return replace(cells, codes=codes, values=values)
