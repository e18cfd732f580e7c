-- The result of `checkrein why` for each trace, as JSON. No text from a trace is kept here.
CREATE TABLE deciding_steps (
    trace_id TEXT PRIMARY KEY,
    verdict TEXT NOT NULL,
    result TEXT NOT NULL
);

CREATE TRIGGER prune_deciding_steps INSTEAD OF INSERT ON pruned WHEN NOT NEW.content_only BEGIN
    DELETE FROM deciding_steps WHERE trace_id = NEW.trace_id;
END;
