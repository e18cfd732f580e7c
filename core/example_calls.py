"""Importing a script without making its example calls, such as a last line `print(answer("Hi"))`."""

import ast
import symtable
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import decode_source
from pathlib import Path
from types import ModuleType

from .loading import ImportState, SkippedTask

_GUARD = "__checkrein_statement__"
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Import, ast.ImportFrom)


def run_module(module: ModuleType, path: Path, wanted: str, load: ImportState) -> list[int]:
    """Run a module's source, and return the lines of the top-level statements that were skipped.

    A statement is skipped when it begins a task, or needs the result of one that was skipped. One that `wanted` or
    any of the module's functions depends on is never skipped.
    """
    source = decode_source(path.read_bytes())
    tree = ast.parse(source, path)
    statements, skipped = list(tree.body), list[ast.stmt]()

    @contextmanager
    def guard(index: int) -> Iterator[None]:
        load.may_skip = True
        try:
            yield
        except SkippedTask:
            skipped.append(statements[index])
        except NameError as error:
            if not any(error.name in _assigned(statement) for statement in skipped):
                raise
            skipped.append(statements[index])
        finally:
            load.may_skip = False

    for index in _unneeded(statements, {wanted} | _read_by_functions(symtable.symtable(source, str(path), "exec"))):
        call = ast.Call(ast.Name(_GUARD, ast.Load()), [ast.Constant(index)], [])
        tree.body[index] = ast.copy_location(ast.With([ast.withitem(call)], [statements[index]]), statements[index])
    vars(module)[_GUARD] = guard
    try:
        exec(compile(ast.fix_missing_locations(tree), path, "exec", dont_inherit=True), vars(module))
    finally:
        del vars(module)[_GUARD]
    return [statement.lineno for statement in skipped]


def _unneeded(statements: list[ast.stmt], needed: set[str]) -> Iterator[int]:
    """The positions of the statements that define nothing, and assign nothing that the `needed` names depend on."""
    for index, statement in reversed(list(enumerate(statements))):
        nodes = list(ast.walk(statement))
        if _assigned(statement) & needed or any(isinstance(node, _DEFINITIONS) for node in nodes):
            if not isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef):
                needed = needed | {node.id for node in nodes if isinstance(node, ast.Name)}
        elif not (isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)):  # a docstring
            yield index


def _assigned(statement: ast.stmt) -> set[str]:
    """The names that it binds or stores into, as `notes` in `notes["a"] = ...` and in `notes.append(...)`."""
    names = set()
    for node in ast.walk(statement):
        is_added_to = isinstance(node, ast.Attribute) and node.attr in ("append", "extend", "add", "update")
        if is_added_to or isinstance(getattr(node, "ctx", None), ast.Store):
            while isinstance(node, ast.Attribute | ast.Subscript):
                node = node.value
            if isinstance(node, ast.Name):
                names.add(node.id)
    return names


def _read_by_functions(scope: symtable.SymbolTable) -> set[str]:
    """The module's names that its functions and classes use."""
    names = set()
    for inner in scope.get_children():
        if inner.get_name() not in ("listcomp", "setcomp", "dictcomp", "genexpr") or scope.get_name() != "top":
            names |= {symbol.get_name() for symbol in inner.get_symbols() if symbol.is_global()}
        names |= _read_by_functions(inner)
    return names
