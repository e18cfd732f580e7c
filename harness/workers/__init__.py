"""Agents as a service: the queue of their tasks, its workers and its watchdog."""
