"""Adding episodes to a database: what a new reading adds to one that is stored already.

The new episodes are appended first. Each that `matching` finds to be a stored one is then folded
into it. Only those episodes' rows are rewritten, so the work follows the size of the import.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from sac_analysis.logs.log import TOKENS
from sac_analysis.logs.store import matching
from sac_analysis.logs.store.contents import EVENTS, NO_ARGUMENTS, Contents, concatenate
from sac_analysis.logs.store.database import OFFER_KEY, Database, connect
from sac_analysis.progress import advance
from sac_analysis.words import count, listing

_CALLS_AT_ONCE = 600_000  # bounds the memory that merging takes

# Two calls share a step if either reading says so, or if one model turn made both.
_CALLS = """
CREATE OR REPLACE TEMP TABLE merged_calls AS
WITH o AS (
    SELECT old, c.*, {link} AS link FROM work JOIN named_calls c ON episode = old
    WHERE work.link <> 'new'
), n AS (
    SELECT old, c.*, {link} AS link FROM work JOIN named_calls c ON episode = new
    WHERE work.link <> 'old'
), both_calls AS (
    SELECT old AS episode, o.step AS old_step, n.step AS new_step, o.position AS old_position,
        n.position AS new_position, {details},
        CASE WHEN o.server IS NOT NULL AND n.server IS NULL AND o.tool = n.tool THEN o.name
            ELSE coalesce(n.name, o.name) END AS name,
        CASE WHEN coalesce(n.declined, o.declined) IS NULL THEN coalesce(n.error, o.error) END
            AS error
    FROM o FULL JOIN n USING (old, link)
), makers AS (
    SELECT episode, step, arg_max(id, position) AS id FROM stored.turns
    SEMI JOIN stored.calls USING (episode, step)
    WHERE episode IN (SELECT unnest([old, new]) FROM work WHERE link = 'id') GROUP BY ALL
), ties AS (
    SELECT episode, old_step, new_step FROM both_calls WHERE old_step + new_step IS NOT NULL
    UNION SELECT old, o.step, n.step FROM work JOIN makers o ON o.episode = old
    JOIN makers n ON n.episode = new AND n.id = o.id
), old_groups AS (
    SELECT episode, old_step, min(lowest) AS together
    FROM (SELECT *, min(old_step) OVER (PARTITION BY episode, new_step) AS lowest FROM ties)
    GROUP BY ALL
), new_groups AS (
    SELECT episode, new_step, min(together) AS together
    FROM ties JOIN old_groups USING (episode, old_step) GROUP BY ALL
), extents AS (
    SELECT episode, count(old_position) < count(*) AS gains,
        count(new_position) < count(*) AS lacks,
        coalesce(min(old_position - new_position), count(old_position)) AS shift
    FROM both_calls GROUP BY ALL
), placed AS (
    SELECT c.*, gains, lacks, coalesce(old_position, new_position + shift) AS aligned,
        CASE WHEN NOT gains THEN old_position WHEN NOT lacks THEN new_position
            WHEN numbered THEN logged_step WHEN timed THEN epoch_us(time) ELSE aligned END AS place,
        CASE WHEN numbered AND link = 'id' THEN logged_step
            ELSE coalesce(o.together, old_step, n.together, -1 - new_step) END AS together
    FROM both_calls c JOIN extents USING (episode) JOIN work ON old = c.episode
    LEFT JOIN old_groups o USING (episode, old_step)
    LEFT JOIN new_groups n USING (episode, new_step)
), grouped AS (
    SELECT *, min((place, aligned)) OVER (PARTITION BY episode, together) AS opens FROM placed
)
SELECT *, dense_rank() OVER (PARTITION BY episode ORDER BY opens, together) - 1 AS step,
    row_number() OVER (
        PARTITION BY episode
        ORDER BY opens, together, place, CASE WHEN timed_too THEN time END, aligned, id
    ) - 1 AS position
FROM (SELECT *, gains AND lacks AS timed_too FROM grouped);

CREATE OR REPLACE TEMP TABLE steps AS
SELECT episode, step, min(time) AS time, list(old_step) AS old_steps, list(new_step) AS new_steps
FROM merged_calls GROUP BY ALL;
CREATE OR REPLACE TEMP TABLE moves AS
SELECT DISTINCT * FROM (
    SELECT old AS episode, unnest(old_steps) AS step, s.step AS moved
    FROM work JOIN steps s ON s.episode = old
    UNION ALL SELECT new, unnest(new_steps), s.step FROM work JOIN steps s ON s.episode = old
) WHERE step IS NOT NULL
QUALIFY moved = min(moved) OVER (PARTITION BY episode, step);
UPDATE matches SET gains = c.gains, lacks = c.lacks
FROM (SELECT DISTINCT episode, gains, lacks FROM merged_calls) c WHERE episode = old;
"""
_CALL_LINK = """CASE work.link WHEN 'id' THEN hash(c.id, CASE WHEN timed AND NOT is_long(c.id)
    THEN c.time END) ELSE position END"""

# A turn that made calls moves with them. Any other event goes before the next call, which may be
# one that only the other reading has.
_OTHER_EVENTS = """
CREATE OR REPLACE TEMP TABLE merged_{table} AS
WITH sides AS (
    SELECT old, old AS episode FROM work WHERE link <> 'new'
    UNION ALL SELECT old, new FROM work WHERE link <> 'old'
), own AS (
    SELECT old, e.*, task_text, next.moved, coalesce(last.moved, -1) AS after,
        {made_calls} AND next.moved IS NOT NULL AS made_calls
    FROM sides JOIN stored.{table} e USING (episode) JOIN runs ON key = e.episode
    LEFT JOIN moves next ON next.episode = e.episode AND next.step = e.step
    LEFT JOIN moves last ON last.episode = e.episode AND last.step = e.step - 1
), events AS (
    SELECT *, coalesce(
        least(moved, (
            SELECT min(s.step) FROM steps s
            WHERE s.episode = old AND s.step > after AND s.time >= own.time AND NOT made_calls)),
        (SELECT count(*) FROM steps s WHERE s.episode = old)) AS now
    FROM own
), linked AS (
    SELECT *, coalesce(
        id, now || ' ' || row_number() OVER (PARTITION BY episode, step ORDER BY position)) AS link
    FROM events
), merged AS (
    SELECT old AS episode, min(now) AS step, min(time) AS time, any_value(id) AS id, {details},
        min((linked.episode, position)) AS first
    FROM linked GROUP BY old, link
)
SELECT *, row_number() OVER (PARTITION BY episode ORDER BY step, time, first) - 1 AS position
FROM merged
"""
_MADE_CALLS = "e.position = max(e.position) OVER (PARTITION BY e.episode, e.step)"
_MESSAGE = """arg_max(coalesce(text, task_text), linked.episode) AS text,
    max(is_request) AS is_request, arg_max(task_text, linked.episode) FILTER (is_request) AS request
"""

# Each piece of a conversation takes its first message for the request. The earliest is right.
_REQUESTS = """
INSERT INTO requests SELECT episode, min(position), arg_min(request, position)
FROM merged_messages WHERE is_request GROUP BY episode;
UPDATE merged_messages m SET is_request = nullif(m.position = r.position, false),
    text = CASE WHEN m.position <> r.position OR text IS DISTINCT FROM r.request THEN text END
FROM requests r WHERE m.episode = r.old AND is_request
"""

_EPISODES = """
CREATE OR REPLACE TEMP TABLE joint_offers AS
SELECT old, {offer_key} AS key, names FROM (
    SELECT old, list_sort(list_distinct(a.names || b.names)) AS names
    FROM matches JOIN runs o ON o.key = old JOIN runs n ON n.key = new
    JOIN stored.offers a ON a.key = o.offer JOIN stored.offers b ON b.key = n.offer
    WHERE link = 'id' AND o.offer <> n.offer AND NOT {offers_given}
);
INSERT INTO stored.offers
SELECT DISTINCT ON (key) key, names FROM joint_offers ANTI JOIN stored.offers USING (key);

CREATE OR REPLACE TEMP TABLE merged_episodes AS
WITH m AS (
    SELECT old, new, link, gains, lacks, CASE
        WHEN link = 'id' AND o.time <> n.time THEN n.time < o.time
        ELSE link <> 'old' AND NOT lacks END AS leads,
        -- A trace takes the id of its session, once that is known. A fork takes its original's.
        CASE WHEN o.origin IS NULL OR o.origin IS DISTINCT FROM n.origin
                THEN link <> 'id' OR n.time < o.time
            WHEN o.id = o.origin THEN true
            WHEN o.old_format THEN n.session_end IS NOT NULL AND n.calls <= o.calls
            ELSE n.session_end < coalesce(o.session_end, 'infinity') END AS renames
    FROM matches JOIN runs o ON o.key = old JOIN runs n ON n.key = new
)
SELECT o.key, o.imported, o.tabular, {details},
    if(renames, n.id, o.id) AS id,
    CASE WHEN o.id = n.id THEN greatest(o.session_end, n.session_end)
        WHEN renames OR o.old_format THEN n.session_end ELSE o.session_end END AS session_end,
    either(NOT lacks OR gains AND n.time > o.time, o.reward, n.reward) AS reward,
    coalesce(n.outcome, o.outcome) AS outcome,
    coalesce(request, either(leads, o.task_text, n.task_text)) AS task_text,
    coalesce(j.key, either(NOT lacks OR {offers_given}, o.offer, n.offer)) AS offer,
    CASE WHEN o.invocable <> n.invocable THEN array_to_string(list_sort(list_distinct(
        string_split(o.invocable || chr(10) || n.invocable, chr(10)))), chr(10))
        ELSE coalesce(o.invocable, n.invocable) END AS invocable,
    CASE WHEN link = 'old' OR link = 'position' AND lacks THEN o.identified
        WHEN link = 'new' OR gains THEN n.identified
        ELSE greatest(o.identified, n.identified) END AS identified,
    -- A reading counts as a new search of the arguments only if it had them, and every call.
    CASE WHEN n.scanned = {no_arguments} OR link = 'old' THEN o.scanned
        WHEN NOT lacks THEN n.scanned
        WHEN gains THEN least(o.scanned, n.scanned) ELSE o.scanned END AS scanned
FROM m JOIN runs o ON o.key = old JOIN runs n ON n.key = new
LEFT JOIN joint_offers j USING (old) LEFT JOIN requests USING (old)
"""


@dataclass
class Tally:
    """What became of an import's episodes."""

    added: int = 0
    replaced: int = 0  # grown, or with a new outcome or other detail
    unchanged: int = 0
    same_id: int = 0  # of those added, the ones that share an id with another episode
    examples: tuple[str, ...] = ()  # of such ids

    def notes(self) -> list[str]:
        note = (
            f"{count(self.same_id, 'episode')} had the id of a different, earlier episode (such as "
            f"{listing(self.examples)}). Both were kept, as runs of their own."
        )
        return [note] if self.same_id else []


def combine(parts: Sequence[Contents]) -> Contents:
    """The parts' episodes, each once, in the place where it first stood."""
    whole = concatenate(parts)
    rounds = _rounds(whole.episodes, [len(part.episodes) for part in parts])
    if not rounds.any():
        return whole
    total = Tally()
    with connect(None) as database:
        # An episode's place in the files travels as its import's number.
        placed = replace(whole, episodes=whole.episodes.assign(imported=np.arange(len(rounds)) + 1))
        for turn in range(rounds.max() + 1):
            tally = add(database, placed.take(np.flatnonzero(rounds == turn)), key=None)
            total.same_id += tally.same_id
            total.examples = total.examples or tally.examples
        database.keep_patterns(tasks=1)
        merged = database.read(whole=True)
    merged = merged.take(np.argsort(merged.episodes["imported"].to_numpy()))
    kept = {name: getattr(whole, name) for name in ("mentioned", "unreadable", "formats", "notes")}
    return merged.with_tables(kept).noting(*total.notes())


def _rounds(episodes: pd.DataFrame, sizes: Sequence[int]) -> np.ndarray:
    """A number for each episode, above that of any earlier one with its id or origin.

    Files that share nothing are merged in one round, so a thousand of them cost no more than two.
    """
    rounds = np.zeros(len(episodes), dtype=np.int32)
    names = episodes["id"]
    if "origin" in episodes:
        names = pd.concat([names, episodes["origin"].where(episodes["origin"] != "", names)])
    codes = (
        pd.factorize(names)[0].reshape(-1, len(episodes)).T if len(episodes) else rounds[:, None]
    )
    uses = np.bincount(codes[:, 0], minlength=codes.size)
    uses += np.bincount(codes[:, -1][codes[:, -1] != codes[:, 0]], minlength=codes.size)
    if uses.max(initial=0) < 2:
        return rounds
    next_free = np.zeros(codes.size, dtype=np.int32)
    for rows in np.split(np.arange(len(episodes)), np.cumsum(sizes)[:-1]):
        rounds[rows] = next_free[codes[rows]].max(initial=0)
        for column in codes[rows].T:  # A reader may give one episode in several pieces.
            rounds[rows] += pd.Series(column).groupby(column).cumcount().to_numpy()
        np.maximum.at(next_free, codes[rows], rounds[rows, None] + 1)
    return np.unique(rounds, return_inverse=True)[1]


def add(
    database: Database,
    contents: Contents,
    key: str | None,
    *,
    remapped: bool = False,
    offers_given: bool = False,
) -> Tally:
    """Merge the episodes of ``contents`` into the database.

    Args:
        database: Open for writing.
        contents: Episodes, each once.
        key: See `Database.append`.
        remapped: An earlier import mapped columns or dispatchers in another way.
        offers_given: The offers come from the user's table, so they replace the stored ones.
    """
    first, n_episodes = database.append(contents, key), len(contents.episodes)
    if not first:
        return Tally(added=n_episodes)
    advance("Looking for episodes that are saved already")
    if not matching.match(database, contents, first, remapped):
        return Tally(added=n_episodes)
    advance("Merging")
    database.run(
        """CREATE OR REPLACE TEMP TABLE changed (key INTEGER);
        CREATE OR REPLACE TEMP TABLE namesakes AS SELECT DISTINCT id, new AS key FROM pairs"""
    )
    while database.value("SELECT count(*) FROM matches"):
        _fold(database, offers_given)
        if not matching.match_again(database, first, remapped):
            break
    added = database.value(f"SELECT count(*) FROM stored.episodes WHERE key >= {first}")
    changed = database.value(f"SELECT count(DISTINCT key) FROM changed WHERE key < {first}")
    reused = database.rows("FROM namesakes SEMI JOIN stored.episodes USING (key) ORDER BY key")
    examples = tuple(name for name, _ in reused[:3])
    return Tally(added, changed, max(n_episodes - added - changed, 0), len(reused), examples)


def _fold(database: Database, offers_given: bool) -> None:
    """Give each matched episode what its new reading adds, and note in ``changed`` if any."""
    database.run(
        f"""ALTER TABLE matches ADD COLUMN gains BOOLEAN DEFAULT false;
        ALTER TABLE matches ADD COLUMN lacks BOOLEAN DEFAULT false;
        CREATE OR REPLACE TEMP TABLE digests AS
        {_digests(database, "stored.", "SELECT unnest([old, new]) FROM matches")};
        CREATE OR REPLACE TEMP TABLE differing AS
        SELECT old, new, link, m.timed, m.numbered,
            sum(a.calls + b.calls) OVER (ORDER BY old) // {_CALLS_AT_ONCE} AS batch
        FROM matches m JOIN runs a ON a.key = old JOIN runs b ON b.key = new
        LEFT JOIN digests o ON o.episode = old LEFT JOIN digests n ON n.episode = new
        WHERE o.digest IS DISTINCT FROM n.digest;
        CREATE OR REPLACE TEMP TABLE requests (old INTEGER, position INTEGER, request VARCHAR)"""
    )
    batches = database.rows("SELECT DISTINCT batch FROM differing ORDER BY batch")
    for done, (batch,) in enumerate(batches):
        advance("Merging", done, len(batches))
        database.run(f"CREATE OR REPLACE TEMP TABLE work AS FROM differing WHERE batch = {batch}")
        _fold_events(database)
    columns = database.columns("episodes")
    plain = ["origin", "task_id", "time", "expected_tool"]
    plain += [name for name in columns if name.startswith(("label_", "number_"))]
    merged = {name: f"either(leads, o.{name}, n.{name})" for name in plain}
    for place, header in enumerate(database.about["labels"]):
        if header in ("sac_searches", "sac_missed"):  # These only grow as a conversation goes on.
            old, new = (f"try_cast({side}.label_{place} AS INTEGER)" for side in "on")
            merged[f"label_{place}"] = f"greatest({old}, {new})::VARCHAR"
    details = ", ".join(f"{value} AS {name}" for name, value in merged.items())
    database.run(
        _EPISODES.format(
            details=details,
            offer_key=OFFER_KEY,
            offers_given=offers_given,
            no_arguments=NO_ARGUMENTS,
        )
    )
    listed = ", ".join(columns)
    database.run(
        f"""CREATE OR REPLACE TEMP TABLE edited AS
        SELECT {listed} FROM merged_episodes EXCEPT SELECT {listed} FROM runs;
        INSERT INTO changed SELECT key FROM edited;
        DELETE FROM stored.episodes
        WHERE key IN (SELECT new FROM matches UNION ALL SELECT key FROM edited);
        INSERT INTO stored.episodes FROM edited"""
    )
    for table in EVENTS:
        database.run(f"DELETE FROM stored.{table} WHERE episode IN (SELECT new FROM matches)")


def _fold_events(database: Database) -> None:
    placing = ("episode", "position", "step", "name", "error")
    columns = [name for name in database.columns("calls") if name not in placing]
    details = ", ".join(f"coalesce(n.{name}, o.{name}) AS {name}" for name in columns)
    database.run(_CALLS.format(link=_CALL_LINK, details=details))
    # A reply is logged as it streams, so its counts are at their largest in the last copy.
    largest = ", ".join(
        f"max({c}) AS {c}" for c in (*TOKENS, "model", "thread", "after_compaction")
    )
    database.run(_OTHER_EVENTS.format(table="turns", made_calls=_MADE_CALLS, details=largest))
    database.run(_OTHER_EVENTS.format(table="messages", made_calls=False, details=_MESSAGE))
    database.run(_REQUESTS)
    database.run(
        f"""INSERT INTO changed SELECT old FROM work LEFT JOIN digests o ON o.episode = old
        LEFT JOIN ({_digests(database, "merged_", "SELECT old FROM work")}) n ON n.episode = old
        WHERE o.digest IS DISTINCT FROM n.digest"""
    )
    for table in EVENTS:
        database.run(
            f"""DELETE FROM stored.{table} WHERE episode IN (SELECT old FROM work);
            INSERT INTO stored.{table} SELECT {", ".join(database.columns(table))}
            FROM merged_{table} ORDER BY episode, position"""
        )


def _digests(database: Database, prefix: str, keys: str) -> str:
    """SQL for a hash of each episode's events, to tell whether two readings differ at all."""
    rows = []
    for table in EVENTS:
        others = ", ".join(name for name in database.columns(table)[3:])
        row = f"hash(position::INTEGER, step::INTEGER, {others})"
        rows.append(f"SELECT episode, {row} AS row FROM {prefix}{table} WHERE episode IN ({keys})")
    return f"SELECT episode, sum(row) AS digest FROM ({' UNION ALL '.join(rows)}) GROUP BY episode"
