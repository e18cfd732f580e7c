"""Importing a user's code by name: `module:attribute` or `file.py:attribute`.

A script often ends with an example call, such as `print(answer("Hi"))`. Such calls are skipped during the import.
"""

import ast
import difflib
import functools
import importlib
import importlib.util
import symtable
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import decode_source
from pathlib import Path
from types import ModuleType
from typing import Any

from .errors import CheckreinError, describe_exception
from .import_state import ImportState, SkippedTask, loading

COMMAND_PREFIX = "cmd:"

_GUARD = "__checkrein_statement__"
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Import, ast.ImportFrom)
_import_locks: dict[str, threading.RLock] = {}  # so that no thread gets a module that another is still importing


def is_program(spec: str) -> bool:
    """Return whether a target is a command or an HTTP address, and so names no Python object."""
    return spec.startswith(COMMAND_PREFIX) or spec.lower().startswith(("http://", "https://"))


def load_target(spec: str) -> Any:
    """Import and return the object that `spec` names. As with `python -m`, the current folder is searched for modules.

    Top-level statements that would start a task, such as `print(answer("Hi"))`, are skipped if nothing depends on them.
    Any trace that the import still makes gets the purpose "loading", not "production".

    Raises:
        CheckreinError: If the module cannot be imported, or lacks the attribute.
    """
    if is_program(spec):
        raise CheckreinError(
            "This needs Python code, written as file.py:name or module:name. Only `eval`, `blame` and `improve` take a "
            "command or an HTTP address as their target. `replay` and `why` take a command."
        )
    location, _, attribute = spec.rpartition(":")
    if not location or not attribute:
        raise CheckreinError(
            f"{spec!r} does not name anything in a module. Write it as module:attribute or file.py:attribute, "
            "such as agent.py:agent."
        )
    module = _import(location, attribute.partition(".")[0])
    try:
        return functools.reduce(getattr, attribute.split("."), module)
    except AttributeError as error:
        public = [name for name, value in vars(module).items() if name[0] != "_" and not isinstance(value, ModuleType)]
        suggestions = difflib.get_close_matches(attribute, public) or public[-8:]
        raise CheckreinError(
            f"{location} has no {attribute!r}. Name something that it defines"
            + (f", such as {', '.join(suggestions)}." if suggestions else ".")
        ) from error


def _import(location: str, wanted: str) -> ModuleType:
    is_file = location.endswith(".py")
    if is_file and not Path(location).is_file():
        raise CheckreinError(f"{location}: there is no such file. Give its path from the current folder.")
    _prepend_to_path(Path.cwd())
    try:
        with loading() as state:
            name, spec = _locate(Path(location).resolve()) if is_file else (location, None)
            with _import_locks.setdefault(name, threading.RLock()):
                return _load_module(name, spec, wanted, state)
    except CheckreinError:
        raise
    except (Exception, SystemExit) as error:
        missing = error.name if isinstance(error, ModuleNotFoundError) else None
        if missing and not is_file and f"{location}.".startswith(f"{missing}."):
            raise CheckreinError(
                f"There is no module {location} in this folder or this environment. "
                "Run the command from your project's folder, or name the file: path/to/file.py:attribute."
            ) from error
        hint = f"Install {missing} for {sys.executable}." if missing else "Fix that, so that it can be imported."
        raise CheckreinError(
            f"{location} does not import: {describe_exception(error)}{_error_location(error)}. {hint}"
        ) from error


def _locate(path: Path) -> tuple[str, ModuleSpec | None]:
    """Return `(name, spec)` for importing the file at `path`, and add the file's import root to `sys.path`.

    `name` is the module name that a normal `import` would use, so that the file runs only once and its relative imports
    work. `spec` is None if the file is in a package.
    """
    packages: list[str] = []
    for folder in path.parents:
        if not (folder / "__init__.py").is_file():
            _prepend_to_path(folder)
            break
        packages.insert(0, folder.name)
    name = ".".join([*packages, path.stem])
    if packages:
        return name, None
    if name in sys.modules and getattr(sys.modules[name], "__file__", None) != str(path):
        name = str(path.with_suffix("")).replace(".", "_")  # another module has the plain name
    return name, importlib.util.spec_from_file_location(name, path)


def _load_module(name: str, spec: ModuleSpec | None, wanted: str, state: ImportState) -> ModuleType:
    """Import the module `name`, skipping top-level statements that would start a task, such as `print(answer("Hi"))`.

    `sys.modules` is checked a second time after `find_spec`. That call imports the parent package, which may itself
    import the module.
    """
    spec = None if name in sys.modules else spec or importlib.util.find_spec(name)
    if name in sys.modules or not (spec and isinstance(spec.loader, SourceFileLoader)):
        return importlib.import_module(name)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    path = Path(spec.loader.path)
    try:
        skipped = _exec_without_example_calls(module, path, wanted, state)
    except BaseException:
        del sys.modules[name]
        raise
    package, _, short_name = name.rpartition(".")
    if package in sys.modules:
        setattr(sys.modules[package], short_name, module)
    if skipped:
        lines = f"line{'s' * (len(skipped) > 1)} {', '.join(map(str, skipped))}"
        print(f"Skipped {lines} of {path.name}, which would run a task on import.", file=sys.stderr)
    return sys.modules[name]


def _prepend_to_path(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))


def _error_location(error: BaseException) -> str:
    """Return " (FILE, line N)" for the last module-level line of the user's code in an error's traceback.

    Return "" if there is no such line, or for a SyntaxError, whose message already has its location.
    """
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
    own = [frame for frame in frames if "site-packages" not in frame.filename]
    return f" ({own[-1].filename}, line {own[-1].lineno})" if own and not isinstance(error, SyntaxError) else ""


def _exec_without_example_calls(module: ModuleType, path: Path, wanted: str, state: ImportState) -> list[int]:
    """Run a module's source, and return the line numbers of the top-level statements that were skipped.

    A statement is skipped if it begins a task, or if it needs the result of a skipped statement. A statement always
    runs if one of the module's functions depends on it, or if `wanted`, the attribute that the caller is loading, does.
    """
    source = decode_source(path.read_bytes())
    tree = ast.parse(source, path)
    statements, skipped = list(tree.body), list[ast.stmt]()

    @contextmanager
    def guard(index: int) -> Iterator[None]:
        state.may_skip = True
        try:
            yield
        except SkippedTask:
            skipped.append(statements[index])
        except NameError as error:
            if not any(error.name in _assigned_names(statement) for statement in skipped):
                raise
            skipped.append(statements[index])
        finally:
            state.may_skip = False

    needed = {wanted} | _names_used_by_functions(symtable.symtable(source, str(path), "exec"))
    for index in _skippable_statements(statements, needed):
        call = ast.Call(ast.Name(_GUARD, ast.Load()), [ast.Constant(index)], [])
        tree.body[index] = ast.copy_location(ast.With([ast.withitem(call)], [statements[index]]), statements[index])
    vars(module)[_GUARD] = guard
    try:
        exec(compile(ast.fix_missing_locations(tree), path, "exec", dont_inherit=True), vars(module))
    finally:
        del vars(module)[_GUARD]
    return [statement.lineno for statement in skipped]


def _skippable_statements(statements: list[ast.stmt], needed: set[str]) -> Iterator[int]:
    """Yield the indexes of the top-level statements that are safe to skip, last first.

    A statement must run if it contains a definition, assigns a name in `needed`, or assigns a name that a later
    required statement uses.
    """
    for index, statement in reversed(list(enumerate(statements))):
        nodes = list(ast.walk(statement))
        if _assigned_names(statement) & needed or any(isinstance(node, _DEFINITIONS) for node in nodes):
            if not isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef):
                needed = needed | {node.id for node in nodes if isinstance(node, ast.Name)}
        elif not (isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)):  # a docstring
            yield index


def _assigned_names(statement: ast.stmt) -> set[str]:
    """Return the names that a statement binds or mutates, such as `notes` in `notes[0] = x` or `notes.append(x)`."""
    names = set()
    for node in ast.walk(statement):
        is_added_to = isinstance(node, ast.Attribute) and node.attr in ("append", "extend", "add", "update")
        if is_added_to or isinstance(getattr(node, "ctx", None), ast.Store):
            while isinstance(node, ast.Attribute | ast.Subscript):
                node = node.value
            if isinstance(node, ast.Name):
                names.add(node.id)
    return names


def _names_used_by_functions(scope: symtable.SymbolTable) -> set[str]:
    """Return the global names that the module's functions and classes use."""
    names = set()
    for inner in scope.get_children():
        if inner.get_name() not in ("listcomp", "setcomp", "dictcomp", "genexpr") or scope.get_name() != "top":
            names |= {symbol.get_name() for symbol in inner.get_symbols() if symbol.is_global()}
        names |= _names_used_by_functions(inner)
    return names
