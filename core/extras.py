"""The message for a feature whose optional packages are not installed."""

import shlex


def missing_extra(feature: str, extra: str) -> str:
    """It names the extra's own packages, so the command works wherever checkrein was installed from."""
    from importlib.metadata import requires

    marker = f'; extra == "{extra}"'
    packages = [line.removesuffix(marker) for line in requires("checkrein") or [] if line.endswith(marker)]
    return f"{feature} needs the extra {extra}. Run `pip install {shlex.join(packages)}`."
