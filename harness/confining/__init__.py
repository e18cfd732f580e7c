"""The sandbox, in which a model's code runs."""
