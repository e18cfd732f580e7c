"""Whether this process has the full checkrein package, or only the light checkrein-sdk, which sdk/ builds."""

import sys

from .errors import CheckreinError

IS_SDK_ONLY: bool = getattr(sys.modules["checkrein"], "_IS_SDK_ONLY", False)


class FullPackageError(CheckreinError, ImportError):
    """A feature needs the full checkrein package, but only checkrein-sdk is installed."""

    def __init__(self, feature: str) -> None:
        super().__init__(
            f"{feature} needs the full package, and only checkrein-sdk is installed. Run `pip install checkrein`."
        )
