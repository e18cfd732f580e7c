"""A fix to how spans are read or counted reaches stored spans when DIALECT_VERSION is raised."""

import ast
import base64
import hashlib
import re
from pathlib import Path

import pytest

from checkrein import tracing
from checkrein.core.backend import use
from checkrein.core.workspace import current_workspace
from checkrein.tracing import rows
from checkrein.tracing.cost import PriceKey
from checkrein.tracing.queries import PruneRequest
from checkrein.tracing.storage import list_segments, manifest
from checkrein.tracing.store import Store, storage_of
from support.spans import call, keep, select, total, trace_id

RULES = (
    "dialects/*.py",
    "rows.py",
    "traces/tree.py",
    "traces/recorded_calls.py",
    "traces/calls.py",
    "traces/finalize.py",
    "cost/savings.py",
    "storage/simple_traces.py",
    "storage/sums.py",
)
ONLY_FOR_DISPLAY = ("content.py", "crewai.py", "__init__.py", "evaluations.py", "documents.py")  # they fill no column
RECORDED = (2, "77631bb8a74bb6fa")


def code_of(path):
    """The lines of a module without its imports, comments, docstrings and indentation."""
    lines = dict(enumerate(path.read_text(encoding="utf-8").splitlines(), 1))
    for node in ast.walk(ast.parse("\n".join(lines.values()))):
        is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        if is_docstring or isinstance(node, ast.Import | ast.ImportFrom):
            lines |= dict.fromkeys(range(node.lineno, node.end_lineno + 1), "")
    return "".join(re.sub(r"(^|  )# .*", "", line).strip() for line in lines.values())


def test_the_version_changes_with_the_rules():
    folder = Path(tracing.__file__).parent
    paths = [path for pattern in RULES for path in sorted(folder.glob(pattern)) if path.name not in ONLY_FOR_DISPLAY]
    assert len(paths) > len(RULES)
    digest = hashlib.sha256("".join([*map(code_of, paths), *PriceKey._fields]).encode()).hexdigest()[:16]
    assert (rows.DIALECT_VERSION, digest) == RECORDED, (
        "The rules for reading or counting spans have changed. Raise DIALECT_VERSION in tracing/rows.py, unless no "
        "stored span can come out differently or no release has had this version. Then update RECORDED."
    )


@pytest.mark.both_engines
def test_spans_of_the_first_version_get_their_release(monkeypatch):
    storage_of(current_workspace()).compact()  # its modules load now, and so keep the real version
    with monkeypatch.context() as earlier:
        for module in (rows, manifest):
            earlier.setattr(module, "DIALECT_VERSION", rows.FIRST_DIALECT_VERSION)
        earlier.setattr(rows, "read_release", lambda resource: None)
        keep(call(1, parent=None, resource={"service.version": "1.4"}))
        storage_of(current_workspace()).compact()
        keep(call(2, parent=None, resource={"service.version": "1.4"}), call(3, parent=None))

    assert total(where={"release": ["1.4"]}).llm_calls == 2


@pytest.mark.both_engines
def test_the_next_version_reads_stored_spans_again_and_keeps_their_media(monkeypatch, engine):
    image = "data:image/png;base64," + base64.b64encode(bytes(range(256)) * 60).decode()
    storage_of(current_workspace()).compact()  # its modules load now, and so keep the real version
    with monkeypatch.context() as earlier:
        for module in (rows, manifest):
            earlier.setattr(module, "DIALECT_VERSION", rows.FIRST_DIALECT_VERSION)
        earlier.setattr(rows, "read_facts", lambda *span, read=rows.read_facts: read(*span) | {"output_tokens": 7})
        keep(call(1, parent=None, more={"input.value": image}))
        storage_of(current_workspace()).compact()
        keep(call(2, parent=None, more={"input.value": image}))

    assert total().output_tokens == 200
    assert select("SELECT input FROM spans") == [{"input": image}] * 2
    remapped = list_segments(current_workspace())
    assert (use(Store).compact(), list_segments(current_workspace())) == (engine == "clickhouse", remapped)
    use(Store).prune(PruneRequest(trace_ids=[trace_id(1)]))
    assert select("SELECT input FROM spans") == [{"input": image}]
