-- The progress of each `checkrein improve`, as JSON: its split of the cases, its scores and its proposed templates.
CREATE TABLE improvements (
    id TEXT PRIMARY KEY,
    prompt TEXT NOT NULL,  -- the prompt's name
    content TEXT NOT NULL
);
