-- The progress of each `checkrein improve`, as JSON: its split of the cases, and its scores.
CREATE TABLE improvements (
    id TEXT PRIMARY KEY,
    prompt TEXT NOT NULL,  -- the prompt's name
    content TEXT NOT NULL,
    proposals TEXT  -- as JSON; null once pruned, since a proposal may quote the trials that the proposer read
);

-- The trials that an improvement's proposer has read.
CREATE TABLE improvement_sources (
    trace_id TEXT NOT NULL,
    improvement TEXT NOT NULL REFERENCES improvements,
    PRIMARY KEY (trace_id, improvement)
) WITHOUT ROWID;

CREATE TRIGGER prune_improvements INSTEAD OF INSERT ON pruned BEGIN
    UPDATE improvements SET proposals = NULL
    WHERE id IN (SELECT improvement FROM improvement_sources WHERE trace_id = NEW.trace_id);
    DELETE FROM improvement_sources WHERE trace_id = NEW.trace_id;
END;
