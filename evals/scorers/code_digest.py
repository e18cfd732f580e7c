"""A digest of a scorer's code: its function, and the user's functions, classes and constants that it refers to.

The digest is computed from syntax trees, so comments, docstrings, formatting, paths and unrelated code in the same file
do not affect it. Runs store the digest, so any change to how it is computed makes old and new runs incomparable.
"""

import ast
import functools
import hashlib
import inspect
import re
import sys
import sysconfig
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib.util import resolve_name
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from ...core.jsontext import to_json

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def code_digest(function: Callable[..., Any]) -> str:
    collector = _SourceCollector()
    collector.add(function, is_scorer=True)
    return hashlib.sha256("\n".join(collector.parts).encode(errors="replace")).hexdigest()[:16]


class _SourceCollector:
    """Collects the source code of a function and of the user's code that it refers to, for hashing.

    For a global variable, it collects the statements that assign the variable. The current value is not used, because
    it may change while the program runs.
    """

    def __init__(self) -> None:
        self.parts: list[str] = []
        self._seen: dict[int, object] = {}

    def add(self, value: Any, is_scorer: bool = False) -> None:
        if (constant := _constant(value)) is not None:
            self.parts.append(constant)
        elif not self._is_new(value):
            return
        elif isinstance(value, functools.partial):
            self.parts.append(to_json([_argument(each) for each in (*value.args, *sorted(value.keywords.items()))]))
            self.add(value.func, is_scorer)
        elif inspect.ismethod(value):
            self.add(value.__func__, is_scorer)
            self.add(value.__self__, is_scorer)
        elif isinstance(value, FunctionType | type):
            self._add_definition(value, is_scorer)
        elif is_scorer and not hasattr(value, "__wrapped__"):
            self.add(type(value), is_scorer)
            self._add_values(getattr(value, "__dict__", {}))
        if callable(value) and (wrapped := inspect.getattr_static(value, "__wrapped__", None)):
            self.add(wrapped)

    def _add_definition(self, value: FunctionType | type, is_scorer: bool) -> None:
        namespace = getattr(value, "__globals__", None) or getattr(inspect.getmodule(value), "__dict__", {})
        if (is_installed := _is_installed(namespace)) and not is_scorer:
            return
        tree, node = (None, None) if is_installed else _source(value)
        code = value.__qualname__ if is_installed or isinstance(value, type) else value.__code__
        self.parts.append(ast.unparse(node) if node else _bytecode(code))
        if isinstance(value, type):
            for base in value.__bases__:
                self.add(base)
        else:
            self._add_values(dict(enumerate(value.__defaults__ or ())) | (value.__kwdefaults__ or {}))
            for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
                with suppress(ValueError):  # the variable has no value yet
                    self._add_values({name: cell.cell_contents})
        if tree and node:
            self._add_globals(node, tree, namespace)

    def _add_globals(self, node: ast.AST, tree: ast.Module, namespace: dict[str, Any]) -> None:
        nodes = list(ast.walk(node))
        local = {each.arg for each in nodes if isinstance(each, ast.arg)} | _stored(node)
        for name in sorted({each.id for each in nodes if isinstance(each, ast.Name)} & namespace.keys() - local):
            if not isinstance(value := namespace[name], ModuleType):
                self._add_global(name, tree, namespace)
            else:
                used = (n.attr for n in nodes if isinstance(n, ast.Attribute) and getattr(n.value, "id", "") == name)
                for attribute in sorted(set(used)):
                    self._add_imported(attribute, value)

    def _add_global(self, name: str, tree: ast.Module, namespace: dict[str, Any]) -> None:
        assignments = [each for each in tree.body if not isinstance(each, _DEFINITIONS) and name in _stored(each)]
        for statement in filter(self._is_new, assignments):
            self.parts.append(ast.unparse(statement))
            self._add_globals(statement, tree, namespace)
        if isinstance(value := namespace[name], FunctionType | type | functools.partial):
            self.add(value)
        elif origin := next(_origins(name, tree, namespace), None):
            self._add_imported(*origin)
        elif not assignments:  # for example in a notebook, where another cell assigned it
            self.add(value)

    def _add_imported(self, name: str, module: ModuleType) -> None:
        if name in vars(module) and not _is_installed(vars(module)) and (tree := _source(module)[0]):
            self._add_global(name, tree, vars(module))

    def _add_values(self, values: dict[Any, Any]) -> None:
        """Collect `values`, which are a function's defaults or closure variables, or an object's attributes, by name.

        A name that the collected source updates with `+=` or `-=` is skipped. It is a counter, whose value would change
        the digest from call to call.
        """
        for name, value in values.items():
            if not any(re.search(rf"\b{re.escape(str(name))} [-+]=", part) for part in self.parts):
                self.add(value)

    def _is_new(self, value: object) -> bool:
        is_new = id(value) not in self._seen
        self._seen[id(value)] = value
        return is_new


def _constant(value: Any) -> str | None:
    """Return a stable text form of an immutable `value`, such as a number or a tuple, for hashing.

    Return None for any other value. An absolute path also gives None, because it differs between checkouts.
    """
    if isinstance(value, tuple | frozenset):
        texts = [_constant(each) or "?" for each in value]
        return repr(texts if isinstance(value, tuple) else sorted(texts))
    if isinstance(value, re.Pattern):
        return repr((value.pattern, value.flags))
    if isinstance(value, str) and Path(value).is_absolute():  # an absolute path differs between checkouts
        return None
    return repr(value) if value is None or isinstance(value, str | bytes | int | float) else None


def _argument(value: Any) -> Any:
    if isinstance(value, list | tuple | dict):
        return [_argument(each) for each in (value.items() if isinstance(value, dict) else value)]
    return _constant(frozenset(value) if isinstance(value, set) else value)


def _stored(node: ast.AST) -> set[str]:
    """Return the names that are assigned within the node."""
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)}


def _origins(name: str, tree: ast.Module, namespace: dict[str, Any]) -> Iterator[tuple[str, ModuleType]]:
    """Find the `from ... import` statements in `tree` that define `name`, and yield `(original name, module)` for each.

    For `from helpers import clean as tidy` and the name "tidy", that is "clean" and the `helpers` module.
    """
    for node in (each for each in ast.walk(tree) if isinstance(each, ast.ImportFrom)):
        for alias in (each for each in node.names if (each.asname or each.name) == name):
            with suppress(KeyError, ImportError):
                module = sys.modules[resolve_name("." * node.level + (node.module or ""), namespace.get("__package__"))]
                if vars(module) is not namespace:
                    yield alias.name, module


def _is_installed(module: dict[str, Any]) -> bool:
    """Return whether a module belongs to the standard library, checkrein or an installed package.

    `module` is the module's dict of globals.
    """
    name, file = str(module.get("__name__")), Path(module.get("__file__") or "")
    is_package = not {"site-packages", "dist-packages"}.isdisjoint(file.parts)
    is_standard = name in sys.builtin_module_names or file.is_relative_to(sysconfig.get_path("stdlib"))
    return is_package or is_standard or name.startswith("checkrein.")


def _source(value: FunctionType | type | ModuleType) -> tuple[ast.Module | None, ast.AST | None]:
    """Return the syntax tree of the value's file, and the value's own node in that tree."""
    try:
        tree = _parse("".join(inspect.findsource(getattr(value, "__code__", value))[0]))
    except (OSError, TypeError, SyntaxError):
        return None, None
    return tree, next(_nodes_of(value, tree), None)


def _nodes_of(value: FunctionType | type | ModuleType, tree: ast.Module) -> Iterator[ast.AST]:
    code: CodeType | None = getattr(value, "__code__", None)
    for node in ast.walk(tree):
        if code is None:
            if isinstance(node, ast.ClassDef) and node.name == value.__name__:
                yield node
        elif isinstance(node, _DEFINITIONS) and node.name == code.co_name:
            if min(each.lineno for each in (node, *node.decorator_list)) == code.co_firstlineno:
                yield node
        elif isinstance(node, ast.Lambda) and code.co_name == "<lambda>" and node.lineno == code.co_firstlineno:
            start, end = (node.body.lineno, node.body.col_offset), (node.end_lineno, node.end_col_offset)
            if any(start <= (line, column) < end for line, _, column, _ in code.co_positions() if line and column):
                yield node  # of several lambdas on one line, the one that contains the code's instructions


@functools.lru_cache(maxsize=16)
def _parse(source: str) -> ast.Module:
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, _DEFINITIONS) and ast.get_docstring(node) is not None:
            del node.body[0]
    return tree


def _bytecode(code: Any) -> str:
    """Return a function's bytecode, names and constants as a string to hash.

    This is for code whose source is unavailable, such as a function typed at the Python prompt.
    """
    if not isinstance(code, CodeType):
        return str(_constant(code))
    return repr([code.co_code, code.co_names, [_bytecode(each) for each in code.co_consts]])
