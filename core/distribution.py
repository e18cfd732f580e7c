"""Which distribution this process runs: the full package, or checkrein-sdk alone. The folder sdk/ packages that."""

import sys

from .errors import CheckreinError

IS_SDK_ONLY: bool = getattr(sys.modules["checkrein"], "_IS_SDK_ONLY", False)


class FullPackageError(CheckreinError, ImportError):
    """A name or a feature is not part of checkrein-sdk."""

    def __init__(self, feature: str) -> None:
        super().__init__(
            f"{feature} needs the full package, and only checkrein-sdk is installed. Run `pip install checkrein`."
        )
