-- The problems that a search has listed, and what was decided about each. No text from a trace is kept here.
CREATE TABLE problems (
    id TEXT PRIMARY KEY,
    bad TEXT,  -- the condition on a score that defines the problem, as JSON; null for a fault, such as an error
    found_ns INTEGER NOT NULL,
    state TEXT NOT NULL DEFAULT 'open',
    decided_ns INTEGER,
    decided_by TEXT
);
