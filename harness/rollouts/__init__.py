"""A rollout as agents meet it. They read its record and report their arms; only evals changes it."""
