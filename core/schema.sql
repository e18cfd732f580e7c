-- The catalog, format 1. Times are nanoseconds since 1970 in UTC.

-- Spans -----------------------------------------------------------------------------------------

-- Small batches of spans that no segment holds yet, each a JSON list of rows.
CREATE TABLE staged (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    spans INTEGER NOT NULL,
    bytes INTEGER NOT NULL,
    rows BLOB NOT NULL
);

-- The live Parquet segments. `bytes` is their size in memory.
CREATE TABLE segments (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL UNIQUE,
    settled INTEGER NOT NULL,
    spans INTEGER NOT NULL,
    bytes INTEGER NOT NULL,
    price_keys TEXT NOT NULL
);
CREATE INDEX segments_by_state ON segments (settled);

-- Replaced segments, whose files stay a while for the readers that have them open.
CREATE TABLE retired_segments (
    name TEXT PRIMARY KEY,
    retired_ns INTEGER NOT NULL
);

CREATE TABLE scores (
    id TEXT PRIMARY KEY,
    name TEXT NOT NULL,
    value REAL NOT NULL,
    trace_id TEXT,
    conversation TEXT,
    source TEXT NOT NULL,
    comment TEXT,
    time_ns INTEGER NOT NULL
);
CREATE INDEX scores_by_trace ON scores (trace_id);
CREATE INDEX scores_by_conversation ON scores (conversation) WHERE conversation IS NOT NULL;
CREATE INDEX scores_by_name ON scores (name);

-- Pruning inserts each of its traces here. A table that holds text of a trace forgets it in a trigger on this view,
-- and so follows both `prune` and retention.
CREATE VIEW pruned (trace_id, content_only) AS SELECT NULL, NULL WHERE false;

-- Prompts ---------------------------------------------------------------------------------------

CREATE TABLE prompts (
    name TEXT NOT NULL,
    version TEXT NOT NULL,
    content TEXT NOT NULL,
    added_ns INTEGER NOT NULL,
    PRIMARY KEY (name, version)
);

CREATE TABLE labels (
    name TEXT NOT NULL,
    label TEXT NOT NULL,
    version TEXT NOT NULL,
    moved_ns INTEGER NOT NULL,
    PRIMARY KEY (name, label),
    FOREIGN KEY (name, version) REFERENCES prompts
);

-- Runs ------------------------------------------------------------------------------------------

-- `info` and `content` are the JSON of a RunInfo and a Trial.
CREATE TABLE runs (
    name TEXT PRIMARY KEY,
    created_ns INTEGER NOT NULL,
    info TEXT NOT NULL
);

CREATE TABLE trials (
    run TEXT NOT NULL REFERENCES runs ON DELETE CASCADE,
    case_id TEXT NOT NULL,
    trial INTEGER NOT NULL,
    content TEXT NOT NULL,
    PRIMARY KEY (run, case_id, trial)
);
CREATE INDEX trials_by_trace ON trials (json_extract(content, '$.trace_id'));

-- A trial keeps its scores, so that its run can still be compared.
CREATE TRIGGER prune_trials INSTEAD OF INSERT ON pruned BEGIN
    UPDATE trials SET content = json_remove(
        content, '$.input', '$.expected', '$.output', '$.error', '$.reasons', '$.turns',
        iif(NEW.content_only, '$.input', '$.metadata')
    ) WHERE json_extract(content, '$.trace_id') = NEW.trace_id;
END;

-- The server ------------------------------------------------------------------------------------

-- `digest` is the SHA-256 of the secret, and `scopes` are separated by spaces.
CREATE TABLE api_keys (
    id TEXT PRIMARY KEY,
    name TEXT NOT NULL,
    digest TEXT NOT NULL UNIQUE,
    scopes TEXT NOT NULL,
    created_ns INTEGER NOT NULL,
    revoked_ns INTEGER
);

-- What /metrics has counted, by the day on which it began. `labels` is a JSON list.
CREATE TABLE tallies (
    day INTEGER NOT NULL,
    figure TEXT NOT NULL,
    labels TEXT NOT NULL,
    detail TEXT NOT NULL,
    value REAL NOT NULL,
    PRIMARY KEY (day, figure, labels, detail)
) WITHOUT ROWID;

-- Tasks -----------------------------------------------------------------------------------------

-- A task that has ended keeps this row without its content: `call` is null, and its other rows are gone.
CREATE TABLE tasks (
    trace_id TEXT PRIMARY KEY,
    agent TEXT NOT NULL,
    target TEXT,
    user TEXT,
    prompt TEXT NOT NULL,
    call TEXT,
    top TEXT,
    status TEXT NOT NULL,
    reason TEXT,
    signal TEXT,
    instructions TEXT NOT NULL DEFAULT '[]',
    token TEXT,
    holder TEXT,
    lease_ns INTEGER NOT NULL,
    started_ns INTEGER NOT NULL,
    updated_ns INTEGER NOT NULL
);
CREATE INDEX unended_tasks ON tasks (started_ns) WHERE call IS NOT NULL;

CREATE TABLE journal (
    trace_id TEXT NOT NULL REFERENCES tasks ON DELETE CASCADE,
    path TEXT NOT NULL,
    entry TEXT NOT NULL,
    PRIMARY KEY (trace_id, path)
);

CREATE TABLE questions (
    trace_id TEXT NOT NULL REFERENCES tasks ON DELETE CASCADE,
    path TEXT NOT NULL,
    kind TEXT NOT NULL,
    question TEXT NOT NULL,
    PRIMARY KEY (trace_id, path, kind)
);

-- `usd` is null once a call had no price.
CREATE TABLE spending (
    day TEXT NOT NULL,
    user TEXT NOT NULL,
    steps INTEGER NOT NULL,
    tokens INTEGER NOT NULL,
    usd REAL,
    max_usd REAL,
    max_tokens INTEGER,
    max_steps INTEGER,
    PRIMARY KEY (day, user)
);

CREATE TABLE audit (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    time_ns INTEGER NOT NULL,
    kind TEXT NOT NULL,
    subject TEXT NOT NULL,
    actor TEXT NOT NULL,
    detail TEXT NOT NULL,
    hash TEXT NOT NULL
);
