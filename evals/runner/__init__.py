"""Running versions of an agent over cases. `Bench` makes one trial, `run_jobs` many, and `evaluate` keeps them."""
