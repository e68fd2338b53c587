"""Which of an import's episodes are stored already.

The work is in temporary tables, in which ``old`` and ``new`` are episodes' keys: ``candidates``
(pairs that share an id, an origin or a call), ``runs`` (facts on each of those episodes), ``pairs``
(how the two compare), ``judged`` (whether they are one) and ``matches`` (the best, one to one).
"""

from sac_analysis.logs.store.contents import Contents
from sac_analysis.logs.store.database import Database

# A file is a new run of a suite if this share of the ids that it reuses are other episodes.
_RERUN_SHARE = 0.02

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


def match(database: Database, contents: Contents, first: int, remapped: bool) -> bool:
    """Fill ``matches`` with the pairs that are one episode. Says whether any might have been.

    ``contents`` was appended with keys from ``first``. For ``remapped``, see `merging.add`.
    """
    timed_ids = {"id", "time"} <= set(contents.calls) and not contents.episodes["tabular"].all()
    database.run(_CANDIDATES.format(first=first, timed_ids=timed_ids))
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


def match_again(database: Database, first: int, remapped: bool) -> bool:
    """As `match`, for the episodes that are still tied after those matches were merged."""
    database.run(_STILL_TIED)
    if not database.value("SELECT count(*) FROM candidates"):
        return False
    _judge(database, first, remapped)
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
