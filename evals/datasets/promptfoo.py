"""Converting promptfoo's tests to rows of cases: from a configuration file, a list of tests, or a CSV file.

A test's `vars` become the case's variables, and the rendered prompt becomes its input. The providers are not read,
because the target takes their place. Any other setting that would change a test's result is either applied or rejected
with an error, and never ignored.
"""

import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...core.display import shorten
from ...core.errors import CheckreinError
from ...core.files import read_text
from ...core.jsontext import parse_or_keep, to_json, to_text
from ..tables import Row, Source, Table, fold, label, listed, read_table
from ..tables.documents import read_document
from .assertions import RUBRIC, SET, assertion_column, from_short_form, is_known
from .javascript import render

MAX_COMBINATIONS = 100_000  # the most cases that one test's list variables may expand to
_FILE = "file://"
_EXPECTED = "__expected"
_HEADER_KEYS = ("vars", _EXPECTED, f"{_EXPECTED}1")
_TEST_KEYS = ("description", "vars", "assert", "threshold", "options", "metadata")
_OPTIONS = ("prefix", "suffix", "provider", "disableVarExpansion", "disableDefaultAsserts")
_UNSUPPORTED = ("scenarios", "extensions", "redteam", "nunjucksFilters")  # at the top of a configuration
_DOCUMENTS = (".yaml", ".yml", ".json")
_NOT_TEXT = re.compile(r"\.([cm]?[jt]s|py|rb|pdf|svg)(:\w+)?$", re.IGNORECASE)  # promptfoo runs or converts these
_MAP_HINT = "Name the variable that the target should get, with --map input=NAME."
Test = tuple[str, Any]  # its place in the file, and its content


@dataclass(frozen=True)
class _Folder:
    """The folder that `file://` paths are relative to."""

    path: Path
    confined: bool  # whether only the files inside it may be read

    def checked(self, file: Path) -> Path:
        if self.confined and not file.resolve().is_relative_to(self.path.resolve()):
            raise ValueError(f"it refers to a file outside the folder {self.path.name}, which only a command may read.")
        return file


def has_promptfoo_checks(table: Table, mapping: Mapping[str, str]) -> bool:
    """Return whether the table's rows are promptfoo tests that have assertions, for example in an `__expected` column.

    A column is ignored if the user has assigned it to a field of the case with `--map`, whose values are in `mapping`.
    """
    mapped = {fold(path) for path in mapping.values()}
    filled = [name for name in table.columns if fold(name) not in mapped and any(r.cells.get(name) for r in table.rows)]
    has_assertions = assertion_column(table) in filled or "defaultTest" in table.beside_rows
    return any(fold(name).startswith(_EXPECTED) for name in filled) or (table.has("vars") and has_assertions)


def promptfoo_table(source: Source, mapping: Mapping[str, str], confined: bool = False) -> Table | None:
    """Convert the promptfoo tests in `source` to a table with one row per case.

    Return None if `source` does not hold promptfoo tests. With `confined`, raise `CheckreinError` if the tests refer to
    a file outside their folder.
    """
    path = Path(source) if isinstance(source, str | Path) else None
    name, folder = str(path or "the list"), _Folder(path.parent if path else Path(), confined)
    document = read_document(path) if path and path.suffix.lower() in _DOCUMENTS else None
    config: dict[str, Any] = {}
    try:
        if isinstance(document, dict) and any(key in document for key in ("tests", "scenarios", "redteam")):
            if not _has_vars(document.get("tests")) and not {"prompts", "providers", "defaultTest"} & set(document):
                return None
            config = _with_references(document, document)
            _refuse([key for key in _UNSUPPORTED if config.get(key)], "it")
            tests = list(_listed_tests(config.get("tests") or [], folder, ""))
        elif _has_vars(document):
            tests = list(_listed_tests(document, folder, ""))
        else:
            table = _table_in(source)
            if not any(fold(column) == "vars" or fold(column).startswith(_EXPECTED) for column in table.columns):
                return None
            tests = list(_table_tests(table, ""))
        prompt = None if "input" in map(fold, mapping) else _prompt(config.get("prompts"), folder)
        suite = _Suite(
            folder, _checked(_loaded(config.get("defaultTest") or {}, folder), "defaultTest"), prompt, mapping
        )
    except ValueError as error:
        raise CheckreinError(f"{name}: {error}") from error
    except RecursionError as error:
        raise CheckreinError(f"{name}: a $ref or a file of tests includes itself.") from error
    rows = []
    for place, test in tests:
        try:
            rows += [Row(place, cells) for cells in suite.cases(_checked(test, "the test"))]
        except ValueError as error:
            raise CheckreinError(f"{name}, {place}: {error}") from error
    uses = Counter(label(row.cells["id"]) for row in rows)
    return Table(name, [Row(r.place, r.cells | {"id": None}) if uses[label(r.cells["id"])] > 1 else r for r in rows])


def mapping_of_variables(mapping: Mapping[str, str]) -> dict[str, str]:
    """Rewrite the user's `--map` options, `mapping`, so that they apply to the rows that `promptfoo_table` returns.

    Those rows keep a test's variables under `variables`. So the path `question` or `vars.question` becomes
    `variables.question`. A path that starts with `metadata.` is unchanged.
    """
    return {
        name: path if path.startswith("metadata.") else f"variables.{path.removeprefix('vars.')}"
        for name, path in mapping.items()
    }


@dataclass(frozen=True)
class _Suite:
    """The settings that all the tests of one promptfoo file share, such as its prompt and its `defaultTest`."""

    folder: _Folder
    default: dict[str, Any]
    prompt: str | None
    mapping: Mapping[str, str]

    def cases(self, test: dict[str, Any]) -> Iterator[dict[str, Any]]:
        """Yield the cases of one promptfoo test, each as a dict by column name.

        If some variables are lists, there is one case for each combination of their values.
        """
        given, options, metadata = (self._merged(test, key) for key in ("vars", "options", "metadata"))
        _refuse([key for key in options if key not in _OPTIONS and options[key]], "`options`")
        inherited = [] if options.get("disableDefaultAsserts") else self.default.get("assert") or []
        assertions = [*inherited, *(test.get("assert") or [])]
        if assertions and (threshold := test.get("threshold", self.default.get("threshold"))) is not None:
            assertions = [{"type": SET, "assert": assertions, "threshold": threshold}]
        described = {"description": test["description"]} if test.get("description") else {}
        for values in _combinations(given, expands=not options.get("disableVarExpansion")):
            variables = self._resolved(values)
            yield {
                "id": test.get("description"),
                "input": None if "input" in map(fold, self.mapping) else self._input(variables, options),
                "variables": variables,
                "metadata": described | metadata,
                "assert": [self._assertion(each, variables, options) for each in assertions],
            }

    def _merged(self, test: dict[str, Any], key: str) -> dict[str, Any]:
        parts = [_loaded(each.get(key) or {}, self.folder) for each in (self.default, test)]
        if not all(isinstance(part, Mapping) for part in parts):
            raise ValueError(f"`{key}` is not names with values. Write it as {{name: value}}.")
        return {str(name): value for part in parts for name, value in part.items()}

    def _resolved(self, given: dict[str, Any]) -> dict[str, Any]:
        """Return a test's variables, with each `file://` value loaded and each `{{ other_variable }}` filled in."""
        variables = dict(given)
        for name, value in given.items():
            if _is_reference(value):
                path = _path(value, self.folder)
                is_yaml = path.suffix.lower() in (".yaml", ".yml")
                variables[name] = to_json(read_document(path)) if is_yaml else _text_of(path).strip()
            elif isinstance(value, str):
                variables[name] = value.removesuffix("\n")
        texts = [name for name, value in variables.items() if isinstance(value, str)]
        for name in texts * 2:  # the second pass fills in a variable that the first one brought in
            variables[name] = render(variables[name], variables, only_if_complete=True)
        return variables

    def _input(self, variables: dict[str, Any], options: dict[str, Any]) -> Any:
        before, after = (to_text(options.get(key) or "") for key in ("prefix", "suffix"))
        if self.prompt is not None:
            return render(before + self.prompt + after, variables)
        names = [name for name in variables if fold(name) == "input"] or list(variables)
        if len(names) != 1:
            raise ValueError(f"there is no prompt, and the variables are {listed(names) or 'none'}. {_MAP_HINT}")
        value = variables[names[0]]
        return render(before, variables) + to_text(value) + render(after, variables) if before or after else value

    def _assertion(self, given: Any, variables: dict[str, Any], options: dict[str, Any]) -> Any:
        """Return an assertion with its files read and its templates rendered. `read_assertions` validates it later."""
        kind = given.get("type") if isinstance(given, Mapping) else None
        if kind == SET and isinstance(given.get("assert"), list):
            return {**given, "assert": [self._assertion(each, variables, options) for each in given["assert"]]}
        if not isinstance(kind, str) or not is_known(kind):
            return given

        def filled(value: Any) -> Any:
            if _is_reference(value):
                return _loaded(value, self.folder)
            text = render(value, variables) if isinstance(value, str) else value
            if value and text == "" and kind != "equals":
                raise ValueError(f"the value {shorten(value, 60)!r} of {kind} is empty. Check the test's variables.")
            return text

        value = given.get("value")
        grader = {"provider": options.get("provider")} if kind.removeprefix("not-") == RUBRIC else {}
        return {**grader, **given, "value": list(map(filled, value)) if isinstance(value, list) else filled(value)}


def _combinations(given: dict[str, Any], *, expands: bool) -> Iterator[dict[str, Any]]:
    choices = [
        value if expands and isinstance(value, list) and value and isinstance(value[0], str) else [value]
        for value in given.values()
    ]
    for number, values in enumerate(itertools.product(*choices)):
        if number == MAX_COMBINATIONS:
            raise ValueError(f"the lists in `vars` make more than {MAX_COMBINATIONS:,} cases. Shorten them.")
        yield dict(zip(given, values, strict=True))


def _prompt(prompts: Any, folder: _Folder) -> str | None:
    """Return the template of a configuration's only prompt, or None if it has none."""
    templates: list[str] = []
    for each in prompts if isinstance(prompts, list) else [prompts] if prompts else []:
        text = each.get("raw", each.get("id")) if isinstance(each, Mapping) else each
        if not isinstance(text, str) or re.match(r"(langfuse|portkey|helicone)://|exec:", text):
            raise ValueError(f"the prompt {shorten(to_text(each), 60)!r} is not a text or a text file. {_MAP_HINT}")
        if text.startswith(_FILE) or re.fullmatch(r"[^\s{]+\.\w{2,5}(:\w+)?", text):
            try:
                text = _text_of(path := _path(text, folder))
            except ValueError as error:
                raise ValueError(f"{error} {_MAP_HINT}") from error
            if path.suffix not in (".txt", ".md", ".j2"):
                raise ValueError(f"the prompt {path} is not a .txt, .md or .j2 file. {_MAP_HINT}")
            if path.suffix == ".txt":
                templates += filter(None, map(str.strip, re.split(r"(?m)^[ \t]*---[ \t]*$", text)))
                continue
        templates.append(text)
    if len(templates) > 1:
        raise ValueError(
            f"there are {len(templates)} prompts, and a case has one input. Keep one prompt. Or use --map input=NAME "
            "to give the target a variable, and compare versions of its own prompt with --prompt."
        )
    if templates and isinstance(parse_or_keep(templates[0]), list | dict):
        raise ValueError(f"the prompt is JSON, such as a list of chat messages, and not one input. {_MAP_HINT}")
    return templates[0] if templates else None


def _listed_tests(given: Any, folder: _Folder, where: str) -> Iterator[Test]:
    """Yield `(place in the file, test)` for each promptfoo test in the list `given`.

    An item that is a string names a file of more tests, relative to `folder`, and that file's tests are yielded too.
    `where` is a prefix for each place.
    """
    for number, test in enumerate(given if isinstance(given, list) else [given], 1):
        if not isinstance(test, str):
            yield f"{where}test {number}", test
            continue
        named = _path(test, folder)
        matches = sorted(Path(named.anchor).glob(str(named.relative_to(named.anchor)))) if "*" in test else []
        for path in map(folder.checked, matches or [named]):
            if path.suffix.lower() in _DOCUMENTS:
                yield from _listed_tests(read_document(path), folder, f"{path.name} ")
            else:
                yield from _table_tests(_table_in(path), f"{path.name} ")


def _table_in(source: Source) -> Table:
    table = read_table(source, _HEADER_KEYS)  # for a file without those columns, this finds only the header
    return read_table(source, table.columns) if table.header and not table.rows else table


def _table_tests(table: Table, where: str) -> Iterator[Test]:
    """Yield `(place in the file, test)` for each row of a table.

    A row may be a whole promptfoo test, as in JSONL. It may also have promptfoo's CSV columns, such as `__expected`,
    which are converted to a test.
    """
    for row in table.rows:
        if not table.header and not any(fold(name).startswith(_EXPECTED) for name in table.columns):
            yield where + row.place, {name: value for name, value in row.cells.items() if value is not None}
            continue
        test: dict[str, Any] = {"vars": {}, "assert": [], "options": {}, "metadata": {}}
        for column, value in row.cells.items():
            name = fold(column).removeprefix("__")
            if re.fullmatch(r"_expected\d*", name):  # as a variable, it would check nothing
                raise table.error(row, f"the column {column!r} needs two underscores: write __{name.lstrip('_')}.")
            if not column.startswith("__"):
                test["vars"][column] = "" if value is None else value
            elif value is None or name == "metric":
                continue
            elif name.startswith("expected"):
                text = to_text(value).strip()
                try:
                    test["assert"].append(from_short_form(text) or {"type": "equals", "value": text})
                except ValueError as error:
                    raise table.error(row, f"the assertion in {column} {error}.") from error
            elif name.startswith("metadata:"):
                test["metadata"][column.partition(":")[2].removesuffix("[]")] = value
            elif name in ("prefix", "suffix"):
                test["options"][name] = value
            else:
                test[name if name in ("description", "threshold") else column] = value
        yield where + row.place, test


def _has_vars(tests: Any) -> bool:
    return isinstance(tests, list) and any(isinstance(test, Mapping) and "vars" in test for test in tests)


def _checked(test: Any, what: str) -> dict[str, Any]:
    if not isinstance(test, Mapping) or not isinstance(test.get("assert") or [], list):
        raise ValueError(f"{what} is not a mapping with `vars` and a list `assert`.")
    _refuse([str(key) for key, value in test.items() if key not in _TEST_KEYS and value is not None], what)
    return dict(test)


def _refuse(keys: Collection[str], owner: str) -> None:
    if keys:
        raise ValueError(f"{owner} has {listed(keys)}, which checkrein does not apply. Remove that.")


def _with_references(value: Any, document: dict[str, Any]) -> Any:
    """Return `value` with each `$ref: "#/assertionTemplates/NAME"` replaced by that template."""
    if isinstance(value, list):
        return [_with_references(each, document) for each in value]
    if not isinstance(value, dict):
        return value
    own = {key: _with_references(each, document) for key, each in value.items()}
    section, _, name = str(value.get("$ref")).removeprefix("#/").partition("/")
    if isinstance(templates := document.get(section), dict) and isinstance(templates.get(name), dict):
        return _with_references(templates[name], document) | {key: own[key] for key in own if key != "$ref"}
    return own


def _is_reference(value: Any) -> bool:
    return isinstance(value, str) and bool(re.match(r"file://|package:\S+:\w+$", value))


def _path(reference: str, folder: _Folder) -> Path:
    if _NOT_TEXT.search(reference) or re.match(r"package:|(?!file)\w+://", reference):
        raise ValueError(f"checkrein reads only local files of text or data, and does not run or fetch {reference}.")
    return folder.checked(folder.path / reference.removeprefix(_FILE))


def _text_of(path: Path) -> str:
    return read_text(path).replace("\r\n", "\n")


def _loaded(value: Any, folder: _Folder) -> Any:
    """Return the content of the file that `value` refers to, if `value` is a reference such as `file://vars.yaml`.

    Return any other `value` unchanged.
    """
    if not _is_reference(value):
        return value
    path = _path(value, folder)
    return read_document(path) if path.suffix.lower() in _DOCUMENTS else _text_of(path).strip()
