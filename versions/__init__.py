"""Agent versions: prompt files, the registry, labels, and the assignment of tasks to rollout arms."""

__all__: list[str] = []
