"""Adding episodes to a database: which are stored already, and what the new reading adds.

The new episodes are appended first. Each that turns out to be a stored one is then folded into it.
Only those episodes' rows are rewritten, so the work follows the size of the import.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from sac_analysis.logs.log import TOKENS
from sac_analysis.logs.store.contents import EVENTS, NO_ARGUMENTS, Contents, concatenate
from sac_analysis.logs.store.database import OFFER_KEY, Database, connect
from sac_analysis.progress import advance
from sac_analysis.words import count, listing

# A file is a new run of a suite if this share of the ids that it reuses are other episodes.
_RERUN_SHARE = 0.02
_CALLS_AT_ONCE = 600_000  # bounds the memory that merging takes

_MACROS = """
CREATE OR REPLACE TEMP MACRO differ(a, b) AS coalesce(a <> b, false);
CREATE OR REPLACE TEMP MACRO either(prefer_new, o, n) AS
    CASE WHEN prefer_new THEN coalesce(n, o) ELSE coalesce(o, n) END;
-- Providers' ids are long. Servers that count from call_0 reuse theirs.
CREATE OR REPLACE TEMP MACRO is_long(id) AS length(id) >= 12;
CREATE OR REPLACE TEMP VIEW named_calls AS
SELECT c.*, n.name AS tool, nullif(n.server, '') AS server
FROM stored.calls c JOIN stored.names n ON n.key = c.name;
"""

# Episodes are `tied` by their origin or by a call, whatever their ids: a fork has its own.
_CANDIDATES = """
CREATE OR REPLACE TEMP TABLE candidates AS
WITH o AS (SELECT key, id, origin FROM stored.episodes WHERE key < {first}),
    n AS (SELECT key, id, origin FROM stored.episodes WHERE key >= {first}),
    c AS NOT MATERIALIZED (SELECT episode, id, time FROM stored.calls WHERE {timed_ids})
SELECT old, new, bool_or(tied) AS tied FROM (
    SELECT o.key AS old, n.key AS new, false AS tied FROM o JOIN n USING (id)
    UNION ALL SELECT o.key, n.key, true FROM o JOIN n USING (origin)
    UNION ALL SELECT a.episode, b.episode, true FROM c a JOIN c b USING (id, time)
    WHERE a.episode < {first} AND b.episode >= {first} AND length(id) >= 16
) GROUP BY ALL
"""

# An episode may be tied to several, as when the middle of a log comes last. Each round of merging
# takes one of them.
_STILL_TIED = """
CREATE OR REPLACE TEMP TABLE candidates AS
SELECT DISTINCT least(a, b) AS old, greatest(a, b) AS new, true AS tied FROM (
    SELECT coalesce(x.old, j.old) AS a, coalesce(y.old, j.new) AS b
    FROM judged j LEFT JOIN matches x ON x.new = j.old LEFT JOIN matches y ON y.new = j.new
    WHERE j.certain AND j.link = 'id' AND NOT j.tabular
) WHERE a <> b
"""

# `old_format` marks a log's episode that was saved without its calls' ids.
_RUNS = """
CREATE OR REPLACE TEMP TABLE runs AS
WITH e AS (
        FROM stored.episodes WHERE key IN (SELECT unnest([old, new]) FROM candidates) OR {others}
    ),
    c AS (
        SELECT episode AS key, count(*) AS calls, count(time) AS timed, max(time) AS ends,
            count(logged_step) AS numbered, min(logged_step) AS first_step,
            bit_xor(hash(position, tool)) AS path
        FROM named_calls WHERE episode IN (SELECT key FROM e) GROUP BY episode
    )
SELECT e.*, coalesce(calls, 0) AS calls, first_step, path, coalesce(ends, time) AS ends,
    time IS NOT NULL AND timed IS NOT DISTINCT FROM calls AS timed,
    numbered IS NOT DISTINCT FROM calls AS numbered, coalesce(outcome, reward) AS score,
    imported = 0 AND NOT tabular AND identified IS NOT true AS old_format,
    row_number() OVER (PARTITION BY key < {first}, id ORDER BY key) AS turn
FROM e LEFT JOIN c USING (key)
"""

_EVIDENCE = """
CREATE OR REPLACE TEMP TABLE pairs AS
WITH facts AS (
    SELECT old, new, n.id, o.calls AS old_calls, n.calls AS new_calls, o.old_format,
        abs(o.turn - n.turn) AS apart,
        coalesce(o.identified AND n.identified, false) AS identified,
        tied,
        o.tabular OR n.tabular AS tabular,
        o.timed AND n.timed AS timed,
        o.numbered AND n.numbered AS numbered,
        coalesce(o.time = n.time, false) AS same_start,
        coalesce(n.time <= o.time, true) AS starts_no_later,
        differ(o.time, n.time) AS other_start,
        differ(o.task_text, n.task_text) AS other_request,
        -- A transcript's labels can change as it grows.
        differ(o.task_id, n.task_id) OR n.tabular AND {other_labels} AS other_task,
        differ(n.reward, CASE WHEN o.tabular AND o.imported > 0 THEN coalesce(o.reward, o.outcome)
            ELSE o.reward END) AS other_outcome,
        coalesce(o.reward, n.reward) IS NULL AS unscored,
        coalesce(o.task_id, n.task_id) IS NULL AS no_task,
        regexp_matches(replace(n.id, '-', ''), '[0-9a-fA-F]{{16}}')
            AND NOT coalesce(n.id = n.task_id OR starts_with(n.id, n.task_id || ':'),
                false) AS random_id,
        coalesce(o.first_step = n.first_step, false) AS same_first_step,
        greatest(o.time, n.time) < least(o.ends, n.ends) + INTERVAL 1 HOUR AS close
    FROM candidates JOIN runs o ON o.key = old JOIN runs n ON n.key = new
), by_id AS (
    SELECT old, new, count(*) AS shared, bool_or(is_long(n.id)) AS long_ids,
        bool_or(o.tool <> n.tool OR differ(o.time, n.time)) AS conflict
    FROM facts JOIN named_calls n ON n.episode = new
    JOIN named_calls o ON o.episode = old AND o.id = n.id
    WHERE identified GROUP BY ALL
), by_position AS (
    SELECT old, new, bool_and(o.tool = n.tool AND NOT (
        differ(o.server, n.server) OR differ(o.id, n.id) OR differ(o.time, n.time)
        OR differ(o.latency_ms, n.latency_ms) AND NOT old_format
    )) AS prefix
    FROM facts JOIN named_calls n ON n.episode = new
    JOIN named_calls o ON o.episode = old AND o.position = n.position
    WHERE tied OR old_format OR NOT (other_start OR other_task OR other_outcome) GROUP BY ALL
)
SELECT facts.*, coalesce(shared, 0) AS shared, coalesce(long_ids, false) AS long_ids,
    coalesce(conflict, false) AS conflict,
    coalesce(prefix, least(old_calls, new_calls) = 0) AS prefix,
    NOT (other_start OR other_request OR other_task OR other_outcome) AS agree
FROM facts LEFT JOIN by_id USING (old, new) LEFT JOIN by_position USING (old, new)
"""

# `link` says how the two readings' calls go together: by 'id', by 'position', or not at all, so
# that only the 'new' or the 'old' ones stay. A match that is not `sure` may be chance.
_MATCHES = """
CREATE OR REPLACE TEMP TABLE judged AS (
    SELECT *,
        tied OR NOT other_task AND CASE
            WHEN tabular THEN shared > 0 AND long_ids AND NOT conflict
            WHEN old_format THEN random_id OR same_start
            WHEN timed THEN no_task OR random_id OR shared > 0 AND NOT conflict
            ELSE random_id AND NOT conflict AND (long_ids OR unscored) END AS certain,
        CASE
            WHEN certain AND identified THEN 'id'
            WHEN certain AND old_format AND starts_no_later AND new_calls >= old_calls THEN 'new'
            WHEN certain AND prefix AND starts_no_later THEN 'position'
            WHEN certain AND old_format AND same_start THEN 'old'
            WHEN identified AND tabular AND NOT (other_task OR other_request OR other_outcome)
                AND CASE WHEN shared > 0 THEN NOT conflict
                    -- Every run of a rerun starts over. A cut seldom falls inside a first step.
                    WHEN numbered THEN NOT same_first_step OR (close OR NOT timed) AND (
                        SELECT avg((same_first_step AND shared = 0)::INTEGER) < 0.8 FROM pairs
                        WHERE least(old_calls, new_calls) > 0)
                    ELSE random_id OR timed AND close END THEN 'id'
            WHEN agree AND prefix THEN 'position'
            -- The same file under another mapping of columns may name or order its calls anew.
            WHEN {remapped} AND agree AND old_calls = new_calls AND (
                SELECT bool_and(fits) FROM (
                    SELECT bool_or(agree AND old_calls = new_calls) AS fits FROM pairs GROUP BY id)
            ) THEN 'new'
        END AS link
    FROM pairs
);
CREATE OR REPLACE TEMP TABLE matches AS
WITH ranked AS (
    SELECT *, (NOT certain, -shared, abs(old_calls - new_calls), apart, -old, new) AS rank
    FROM judged WHERE link IS NOT NULL
    QUALIFY row_number() OVER (PARTITION BY new ORDER BY rank) = 1
)
SELECT old, new, id, link, timed, numbered, certain OR same_start OR timed AND shared > 0 AS sure
FROM ranked QUALIFY row_number() OVER (PARTITION BY old ORDER BY rank) = 1;
DELETE FROM matches WHERE old IN (SELECT new FROM matches)
"""

_REUSED_IDS = """
SELECT count(*), count(*) FILTER (NOT matched), coalesce(bool_or(rescored AND NOT matched), false)
FROM (
    SELECT id IN (SELECT id FROM matches) AS matched, bool_or(other_outcome) AS rescored
    FROM pairs GROUP BY id
)
"""

# Format 1 put a file's path in some ids. Such episodes are known again by what they hold.
_BY_CONTENT = """
INSERT INTO matches BY NAME
WITH free AS (
    SELECT key, id, time, hash({facts}) AS facts,
        row_number() OVER (PARTITION BY old_format, hash({facts}) ORDER BY key) AS nth
    FROM runs WHERE (old_format OR key >= {first} AND NOT tabular)
        AND key NOT IN (SELECT unnest([old, new]) FROM matches)
)
SELECT o.key AS old, n.key AS new, n.id, 'new' AS link, false AS timed, false AS numbered,
    nullif(o.time IS NOT NULL, false) AS sure
FROM free o JOIN free n USING (facts, nth) WHERE o.key < {first} AND n.key >= {first}
"""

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
    timed_ids = {"id", "time"} <= set(contents.calls) and not contents.episodes["tabular"].all()
    database.run(_CANDIDATES.format(first=first, timed_ids=timed_ids))
    if not _match(database, first, remapped):
        return Tally(added=n_episodes)
    advance("Merging")
    database.run(
        """CREATE OR REPLACE TEMP TABLE changed (key INTEGER);
        CREATE OR REPLACE TEMP TABLE namesakes AS SELECT DISTINCT id, new AS key FROM pairs"""
    )
    while database.value("SELECT count(*) FROM matches"):
        _fold(database, offers_given)
        database.run(_STILL_TIED)
        if not database.value("SELECT count(*) FROM candidates"):
            break
        _judge(database, first, remapped)
    added = database.value(f"SELECT count(*) FROM stored.episodes WHERE key >= {first}")
    changed = database.value(f"SELECT count(DISTINCT key) FROM changed WHERE key < {first}")
    reused = database.rows("FROM namesakes SEMI JOIN stored.episodes USING (key) ORDER BY key")
    examples = tuple(name for name, _ in reused[:3])
    return Tally(added, changed, max(n_episodes - added - changed, 0), len(reused), examples)


def _match(database: Database, first: int, remapped: bool) -> bool:
    """Fill ``matches`` with the pairs that are one episode. Says whether any might have been."""
    old_format = "imported = 0 AND NOT tabular AND identified IS NOT true"
    by_content = database.value(f"SELECT count(*) FROM stored.episodes WHERE {old_format}")
    if not (by_content or database.value("SELECT count(*) FROM candidates")):
        return False
    _judge(database, first, remapped, f"{old_format} OR key >= {first}" if by_content else "false")
    n_reused, n_others, rescored = database.rows(_REUSED_IDS)[0]
    # One stray may be an episode that an export's edge cut in two.
    is_sign = n_others > 1 or rescored or 2 * n_others > n_reused
    if is_sign and n_others >= _RERUN_SHARE * n_reused:
        database.run("DELETE FROM matches WHERE NOT sure")
    if by_content:
        _match_by_content(database, first)
    return True


def _judge(database: Database, first: int, remapped: bool, others: str = "false") -> None:
    """From ``candidates`` to ``matches``. ``runs`` also gets the ``others``."""
    labels = "".join(
        f", differ(o.label_{i}, n.label_{i})" for i in range(len(database.about["labels"]))
    )
    database.run(_MACROS + _RUNS.format(others=others, first=first))
    database.run(_EVIDENCE.format(other_labels=f"list_contains([false{labels}], true)"))
    database.run(_MATCHES.format(remapped=remapped))


def _match_by_content(database: Database, first: int) -> None:
    """Today's readers may see another request or one more call than format 1's did.

    Without times, a likeness counts only if most episodes match exactly, as a rerun's would not.
    """
    fewer = database.value(
        f"""SELECT least(count(*) FILTER (old_format), count(*) FILTER (key >= {first}))
        FROM runs WHERE NOT tabular AND key NOT IN (SELECT unnest([old, new]) FROM matches)"""
    )
    n_exact, _, _ = (
        database.value(_BY_CONTENT.format(facts=f"task_id, time, {facts}", first=first))
        for facts in ("score, task_text, path", "score, task_text", "score, path")
    )
    if 2 * n_exact <= fewer:
        database.run("DELETE FROM matches WHERE sure IS NULL")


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
    details = ", ".join(f"either(leads, o.{name}, n.{name}) AS {name}" for name in plain)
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
