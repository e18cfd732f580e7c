"""Comparing runs case by case: the numbers, the gates, and the words for both."""
