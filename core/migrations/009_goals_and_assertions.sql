-- Pruning removes a trial's input. The goal and the assertions are text of the same kind, so they go with it.
CREATE TRIGGER prune_goals_and_assertions AFTER UPDATE OF content ON trials
WHEN json_type(NEW.content, '$.input') IS NULL AND json_type(NEW.content, '$.goal') IS NOT NULL BEGIN
    UPDATE trials SET content = json_remove(content, '$.goal', '$.assertions') WHERE rowid = NEW.rowid;
END;
