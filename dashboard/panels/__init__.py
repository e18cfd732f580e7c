"""Sections that appear on more than one page."""
