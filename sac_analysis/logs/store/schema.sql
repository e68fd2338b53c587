-- Format 2. People query the views; the tables in `stored` are SAC's own. NULL means unknown.

-- `details` is JSON: the sizes, notes, and the headers of the label_N and number_N columns.
CREATE TABLE about (format_version BIGINT, details VARCHAR);

CREATE SCHEMA stored;

-- Import 0 stands for all that a format-1 dataset held.
CREATE TABLE stored.imports (
    number INTEGER, time TIMESTAMPTZ, sources VARCHAR[], mapping VARCHAR,
    added INTEGER, updated INTEGER, notes VARCHAR[]
);

-- Each label and numeric context adds a column here: label_0, label_1, number_0.
CREATE TABLE stored.episodes (
    key INTEGER,              -- rises in order of arrival
    id VARCHAR,               -- as logged, so it may repeat
    origin VARCHAR,           -- the same in a fork or a resumed session
    session_end TIMESTAMPTZ,  -- of the session whose id it bears; a fork ends after its original
    task_id VARCHAR, task_text VARCHAR, time TIMESTAMPTZ,
    reward DOUBLE,            -- as logged
    outcome DOUBLE,           -- from a table of outcomes, which overrides it
    offer UBIGINT,
    expected_tool VARCHAR, invocable VARCHAR,  -- a name to a line
    scanned INTEGER,          -- the catalog rows that its arguments were searched for
    tabular BOOLEAN,
    identified BOOLEAN,       -- each of its calls has an id of its own
    imported INTEGER          -- the import that first brought it
);

-- Calls keep their logged names, so that a later catalog can match them.
CREATE TABLE stored.names (
    key INTEGER, id VARCHAR, server VARCHAR, name VARCHAR, logged_name VARCHAR, builtin BOOLEAN
);
CREATE TABLE stored.offers (key UBIGINT, names INTEGER[]);

CREATE TABLE stored.calls (
    episode INTEGER, position INTEGER, step INTEGER, name INTEGER, id VARCHAR, time TIMESTAMPTZ,
    logged_step DOUBLE, error BOOLEAN, declined BOOLEAN, latency_ms DOUBLE, cost DOUBLE,
    result_size BIGINT, invokes VARCHAR, thread VARCHAR,
    pattern UBIGINT,          -- a keyed hash; `patterns` has the text only of those that recur
    arguments STRUCT(name VARCHAR, hash UBIGINT)[],
    argument_text VARCHAR, result_text VARCHAR
);
CREATE TABLE stored.patterns (pattern UBIGINT, error_pattern VARCHAR);

CREATE TABLE stored.turns (
    episode INTEGER, position INTEGER, step INTEGER, id VARCHAR, time TIMESTAMPTZ, model VARCHAR,
    input BIGINT, cache_write_5m BIGINT, cache_write_1h BIGINT, cache_read BIGINT, output BIGINT,
    thread VARCHAR, after_compaction BOOLEAN
);
CREATE TABLE stored.messages (
    episode INTEGER, position INTEGER, step INTEGER, id VARCHAR, time TIMESTAMPTZ, text VARCHAR,
    is_request BOOLEAN        -- the first, whose text is NULL if it is the episode's task_text
);

-- A row keeps its position for good; see `loading.revised` for the last three columns.
CREATE TABLE stored.catalog (
    position INTEGER, id VARCHAR, server VARCHAR, name VARCHAR, logged_name VARCHAR,
    builtin BOOLEAN, description VARCHAR, definition VARCHAR, tokens DOUBLE, given BOOLEAN,
    list INTEGER, joined INTEGER, removed BOOLEAN
);
CREATE TABLE stored.catalog_changes (
    imported INTEGER, id VARCHAR, change VARCHAR, definition VARCHAR
);
CREATE TABLE stored.mentioned (name VARCHAR);
CREATE TABLE stored.unreadable (source VARCHAR, calls BIGINT, reason VARCHAR, server VARCHAR);

-- What each name meant at the last import. Only the views read this.
CREATE TABLE stored.tools (
    key INTEGER, id VARCHAR, server VARCHAR, name VARCHAR, description VARCHAR, tokens DOUBLE,
    known BOOLEAN, builtin BOOLEAN
);
CREATE TABLE stored.meanings (name INTEGER, tool INTEGER);

CREATE VIEW stored.episode_ids AS
SELECT key, id || coalesce(
    ' #' || nullif(row_number() OVER (PARTITION BY id ORDER BY time NULLS LAST, key), 1), ''
) AS episode_id
FROM stored.episodes;

CREATE VIEW tools AS
SELECT t.id AS tool_id, t.server, t.name AS tool, t.description, t.tokens, t.known AS in_catalog,
    t.builtin, count(c.name) AS calls, count(*) FILTER (c.error) AS failed_calls
FROM stored.tools t
LEFT JOIN stored.meanings m ON m.tool = t.key
LEFT JOIN stored.calls c ON c.name = m.name
GROUP BY t.key, t.id, t.server, t.name, t.description, t.tokens, t.known, t.builtin
ORDER BY t.key;

CREATE VIEW turns AS
SELECT episode_id, step, time AS timestamp, model, input AS input_tokens,
    cache_write_5m AS cache_write_5m_tokens, cache_write_1h AS cache_write_1h_tokens,
    cache_read AS cache_read_tokens, output AS output_tokens, thread,
    coalesce(after_compaction, false) AS after_compaction
FROM stored.turns JOIN stored.episode_ids ON key = episode;

CREATE VIEW messages AS
SELECT episode_id, step, time AS timestamp, text
FROM stored.messages JOIN stored.episode_ids ON key = episode WHERE is_request IS NULL;

CREATE VIEW imports AS
SELECT number AS import, time AS timestamp, sources, added, updated, notes FROM stored.imports;

CREATE VIEW catalog_changes AS
SELECT imported AS import, time AS timestamp, id AS tool_id, change, definition
FROM stored.catalog_changes JOIN stored.imports ON number = imported;

-- The views `episodes` and `calls` name the labels, so each import writes them anew.
