"""Rollouts: canaries and shadows that try a candidate version on live traffic, and their alerts."""

__all__: list[str] = []
