"""The methods of docs/internals/statistics.md as bare formulas. They know numbers, and nothing of runs."""
