"""Checks on what goes into and comes out of a model."""
