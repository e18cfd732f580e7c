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

-- What /metrics has counted, by the day on which its trace began. `labels` and `detail` are JSON lists.
CREATE TABLE tallies (
    figure TEXT NOT NULL,
    day INTEGER NOT NULL,
    labels TEXT NOT NULL,
    detail TEXT NOT NULL,
    value REAL NOT NULL,
    PRIMARY KEY (figure, day, labels, detail)
) WITHOUT ROWID;
