"""The methods of docs/statistics.md as bare formulas. They know numbers, and nothing of runs."""
