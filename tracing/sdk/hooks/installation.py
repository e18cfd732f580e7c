"""Hooks each HTTP library that the application has imported or imports later, and imports none itself."""

import importlib
import logging
import sys
import threading
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from .aiohttp_hook import hook_aiohttp
from .botocore_hook import hook_botocore
from .httpx_hook import hook_httpx

logger = logging.getLogger("checkrein")

_HTTP_HOOKS: dict[str, Callable[[Any], None]] = {
    "httpx": hook_httpx,
    "httpx2": hook_httpx,
    "botocore.endpoint": hook_botocore,
    "aiohttp": hook_aiohttp,
}
_MARKER = "_checkrein_hooked"

_hooks: dict[str, Callable[[Any], None]] = {}  # by module name


def install_hooks() -> None:
    """Hook httpx, httpx2, botocore and aiohttp, including clients that already exist. A second call does nothing."""
    for name, hook in _HTTP_HOOKS.items():
        hook_on_import(name, hook)


def hook_on_import(name: str, hook: Callable[[Any], None]) -> None:
    """Call `hook` with the module `name` when the application imports it, or now if it is already imported.

    A second call with the same `name` does nothing.
    """
    if name in _hooks:
        return
    _hooks[name] = hook
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
    if sys.modules.get(name):
        _hook(name, importlib.import_module(name))  # This waits if another thread is still importing it.


def _hook(name: str, module: ModuleType) -> None:
    token = object()
    if vars(module).setdefault(_MARKER, token) is not token:  # One module may have two names, as httpx2 can.
        return
    try:
        _hooks[name](module)
    except Exception:
        logger.exception("checkrein could not hook %s, so it does not see the model calls made with it", name)


class _HookingLoader:
    """An import loader that executes a module with the module's original loader, and then hooks the module."""

    def __init__(self, spec: ModuleSpec, name: str) -> None:
        self._spec, self._name = spec, name
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = self._loader
        if getattr(module, "__loader__", None) is self:
            module.__loader__ = self._loader
        self._loader.exec_module(module)
        _hook(self._name, sys.modules.get(self._name, module))


class _HookingFinder(threading.local):
    """An import finder that gives a `_HookingLoader` to each module that was registered with `hook_on_import`."""

    is_searching = False  # Another finder of this kind, such as wrapt's, asks all the finders again.

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in _hooks or self.is_searching:
            return None
        self.is_searching = True
        try:
            specs = (finder.find_spec(name, path, target) for finder in sys.meta_path if hasattr(finder, "find_spec"))
            spec = next(filter(None, specs), None)
        finally:
            self.is_searching = False
        if spec and hasattr(spec.loader, "exec_module"):
            spec.loader = _HookingLoader(spec, name)  # type: ignore[assignment]
        return spec


_finder = _HookingFinder()
