"""Spending less: daily budgets, the cache, routes, the cascade, rate limits and early reads."""
