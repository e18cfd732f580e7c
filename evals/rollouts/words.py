"""A rollout's figures in words."""


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share * 100:.3g}%"


def points(difference: float | None) -> str:
    return "-" if difference is None else f"{difference * 100:+.1f}"
