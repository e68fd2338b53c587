"""Reading a dataset of format 1, which held neither calls' ids nor models' turns."""

from dataclasses import replace

import numpy as np
import pandas as pd

from sac_analysis.logs.store.contents import Contents, offer_matrix
from sac_analysis.logs.store.database import Database
from sac_analysis.logs.store.reduction import masked_catalog, masked_contents, masked_remarks


def read_format_1(database: Database) -> Contents:
    """All that it holds, as import 0, with credentials masked."""
    about = database.about
    episodes, calls, names, catalog, offers = (
        database.frame(f"FROM {table}")
        for table in ("episodes", "calls", "names", "catalog", "offers")
    )
    labels, numbers = (
        database.frame(f"FROM {table}").drop(columns="episode").set_axis(about[table], axis=1)
        for table in ("labels", "numbers")
    )
    episodes = episodes.assign(time=episodes["time"].dt.tz_convert("UTC"), imported=np.int32(0))
    if any("replaced another" in note for note in about["notes"]):
        # The rewards as logged are gone, and must not seem to differ when they are read again.
        episodes = episodes.assign(outcome=episodes["reward"], reward=np.nan)
    # Which file named which tool is unknown, so each server counts as a file.
    lists = np.where(catalog["given"], pd.factorize(catalog["server"])[0], -1).astype(np.int32)
    contents = Contents(
        episodes=episodes,
        calls=calls,
        names=names,
        labels=labels.astype("category"),
        numbers=numbers,
        offers=offer_matrix(offers["offer"], offers["name"], (about["n_offers"], len(names))),
        catalog=masked_catalog(catalog).assign(list=lists, joined=np.int32(0), removed=False),
        mentioned=frozenset(database.frame("FROM mentioned")["name"]),
        formats=tuple(about["formats"]),
        notes=tuple(about["notes"]),
    )
    notes, unreadable = masked_remarks(contents.notes, contents.unreadable)
    return replace(masked_contents(contents, catalog), notes=notes, unreadable=unreadable)
