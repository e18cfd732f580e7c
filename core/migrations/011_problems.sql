-- The problems that a search has listed, and what was decided about each.
CREATE TABLE problems (
    id TEXT PRIMARY KEY,
    bad TEXT,  -- the condition on a score that defines the problem, as JSON; null for a fault, such as an error
    found_ns INTEGER NOT NULL,
    state TEXT NOT NULL DEFAULT 'open',
    decided_ns INTEGER,
    decided_by TEXT,
    by_model INTEGER NOT NULL DEFAULT 0,  -- whether a model found it in a sample; `problem_tasks` then lists its tasks
    model_title TEXT,
    known_ns INTEGER,  -- when it last raised an alert, or was found to need none
    seen_ns INTEGER  -- the start of its latest task that a search for alerts has read
);

CREATE TABLE problem_tasks (
    trace_id TEXT NOT NULL,
    problem TEXT NOT NULL,
    PRIMARY KEY (trace_id, problem)
) WITHOUT ROWID;

-- One row, once a search for alerts has noted the problems that existed before it.
-- `waiting` counts the new problems whose alerts were held back by the hourly limit.
CREATE TABLE problem_search (id INTEGER PRIMARY KEY CHECK (id = 1), waiting INTEGER NOT NULL);

-- The trace from which an alert's text quotes, as from an error's message.
CREATE TABLE alert_sources (
    trace_id TEXT NOT NULL,
    alert INTEGER NOT NULL REFERENCES alerts,
    PRIMARY KEY (trace_id, alert)
) WITHOUT ROWID;

CREATE TRIGGER prune_problems INSTEAD OF INSERT ON pruned BEGIN
    UPDATE problems SET model_title = NULL WHERE id IN (SELECT problem FROM problem_tasks WHERE trace_id = NEW.trace_id);
    DELETE FROM problem_tasks WHERE trace_id = NEW.trace_id AND NOT NEW.content_only;
    UPDATE alerts SET text = 'The description of ' || key || ' was pruned.'
    WHERE id IN (SELECT alert FROM alert_sources WHERE trace_id = NEW.trace_id);
    UPDATE alert_messages
    SET body = json_set(body, '$.text', (SELECT '[checkrein] ' || text FROM alerts WHERE id = alert_messages.alert))
    WHERE alert IN (SELECT alert FROM alert_sources WHERE trace_id = NEW.trace_id);
    DELETE FROM alert_sources WHERE trace_id = NEW.trace_id;
END;
