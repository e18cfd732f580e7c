"""Spending less: the cache, routes, the cascade, rate limits and early reads."""
