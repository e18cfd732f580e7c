"""Selects the full package's modules if it is installed, and otherwise those of checkrein-sdk.

Only checkrein-sdk installs this file. Without it, `checkrein` is a namespace package. Modules of the two distributions
are never mixed, since their versions may differ.
"""

import importlib.util
import pkgutil
import sys
from pathlib import Path

_OWN_PACKAGES = Path(__file__).resolve().parents[1] / "_checkrein_sdk" / "checkrein"
_FULL_ONLY = ("cli", "dashboard", "datasets", "evals", "rollouts", "server")


class _FullOnlyFinder:
    """An import finder that raises a helpful error when code imports a module that checkrein-sdk does not include."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        package, _, module = name.partition(".")
        if package == __name__ and module in _FULL_ONLY:
            raise importlib.import_module("checkrein.core.distribution").FullPackageError(name)


__path__ = [path for path in pkgutil.extend_path(__path__, __name__) if Path(path).resolve() != _OWN_PACKAGES]
_full_core = importlib.util.find_spec("checkrein.core")
_IS_SDK_ONLY = not (_full_core and _full_core.origin)  # an uninstall may leave an empty folder, which has no origin
if _IS_SDK_ONLY:
    __path__ = [str(_OWN_PACKAGES)]
    sys.meta_path.append(_FullOnlyFinder())
