-- The final outcomes of a user's or a conversation's tasks from before a running canary, and from its control arm.
-- They predict the unit's loss when it is assigned after `known_ns`. `unit` is a pseudonym, and `outcome` is JSON.
CREATE TABLE rollout_earlier_results (
    trace_id TEXT NOT NULL,
    rollout TEXT NOT NULL REFERENCES rollouts,
    unit TEXT NOT NULL,
    known_ns INTEGER NOT NULL,
    outcome TEXT NOT NULL,
    PRIMARY KEY (trace_id, rollout)
);

CREATE INDEX earlier_results_by_unit ON rollout_earlier_results (rollout, unit);

CREATE TRIGGER end_earlier_results AFTER UPDATE OF state ON rollouts WHEN NEW.state <> 'running' BEGIN
    DELETE FROM rollout_earlier_results WHERE rollout = NEW.id;
END;

CREATE TRIGGER prune_earlier_results INSTEAD OF INSERT ON pruned WHEN NOT NEW.content_only BEGIN
    DELETE FROM rollout_earlier_results WHERE trace_id = NEW.trace_id;
END;

CREATE TRIGGER prune_earlier_results_broadly INSTEAD OF INSERT ON pruned_broadly WHEN NOT NEW.content_only BEGIN
    DELETE FROM rollout_earlier_results
    WHERE (NEW.user IS NULL OR unit = NEW.user) AND known_ns < coalesce(NEW.before_ns, 9e18);
END;
