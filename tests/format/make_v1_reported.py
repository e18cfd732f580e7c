"""Makes v1_reported/files and v1_reported/clickhouse: spans that format 1 stored with wrong figures.

They must never be made again. This ran as `python tests/format/make_v1_reported.py`, with commit 994ae76 installed.
Each reported trace is there once for each state, whose number is the first digit of its id.
"""

import dataclasses
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from make_v1_hosted import MADE, check_anonymous, dump

from checkrein.core.backend import use
from checkrein.core.catalog import FORMAT_VERSION
from checkrein.tracing import names
from checkrein.tracing.files.reading import read_trace_file
from checkrein.tracing.pruning import Pruning
from checkrein.tracing.store import Store, files, segments
from support.clickhouse import running_clickhouse
from support.commands import checkrein
from support.outside import shared_file
from support.spans import call, keep, span, task, trace_id

SAMPLE = Path(__file__).resolve().with_name("v1_reported")
SETTLED, RAW, STAGED, SPLIT = "0123"  # the root of a split trace is settled, and its other spans come late
LEFT_OUT = "integer-ids.json"  # which format 1 refused
THINKING = {"gen_ai.usage.reasoning.output_tokens": 2000, "gen_ai.usage.total_tokens": 3100}
OPENINFERENCE = {
    "openinference.span.kind": "LLM",
    "llm.model_name": "gpt-4o-mini",
    "llm.token_count.prompt": 1000,
    "llm.token_count.completion": 100,
}


def reported():
    """Return the expected figures and the spans of each file that gives figures of calls."""
    wanted = json.loads(shared_file("reported/expected.json").read_text())
    paths = [shared_file(f"reported/{name}") for name in wanted if "calls" in wanted[name] and name != LEFT_OUT]
    return [(wanted[path.name] | {"file": path.name}, read_trace_file(path.read_bytes(), path).spans) for path in paths]


def others():
    """Trace 10 has usage that settling moves and clears, 11 loses its content, and 12 is redacted and has an image."""
    image = {"input.value": f"I am ann@example.com. See data:image/png;base64,{'QUJD' * 5000}"}
    unnamed = {names.OPERATION: "chat", names.INPUT_TOKENS: 1000, names.OUTPUT_TOKENS: 100} | THINKING
    reply = json.dumps({"usage": {"prompt_tokens": 1000, "completion_tokens": 100}, "service_tier": "priority"})
    return [
        task(10, {"user.id": "ann", names.INPUT_TOKENS: 1000, names.OUTPUT_TOKENS: 100}),
        call(10, model="grok-4", more=THINKING | {"gen_ai.provider.name": "x_ai"}),
        span(10, 3, 2, unnamed, "chat"),
        span(11, 1, None, OPENINFERENCE | {"input.value": "A secret", "output.value": reply}),
        span(12, 1, None, OPENINFERENCE | image),
    ]


def fill(traces):
    def copies(state):
        return [dataclasses.replace(s, trace_id=state + s.trace_id[1:]) for _, spans in traces for s in spans]

    segments.MIN_SUMMED_SPANS = 1
    Path("checkrein.toml").write_text('[privacy]\nredact = ["emails"]\n')
    keep(*others(), *copies(SETTLED), *(each for each in copies(SPLIT) if not each.parent_id))
    use(Store).prune(Pruning(trace_ids=[trace_id(11)], content_only=True))
    files.MIN_SEGMENT_SPANS = 1
    keep(*copies(RAW))
    files.MIN_SEGMENT_SPANS = 500
    keep(*copies(STAGED), *(each for each in copies(SPLIT) if each.parent_id))
    keep(*copies(RAW)[:5], *copies(SETTLED)[:5])  # second copies


def main():
    assert FORMAT_VERSION == 1
    traces = reported()
    SAMPLE.mkdir(exist_ok=True)
    by_id = {spans[0].trace_id[1:]: wanted | {"spans": len(spans)} for wanted, spans in traces}
    (SAMPLE / "expected.json").write_text(json.dumps(by_id, indent=1) + "\n")
    with tempfile.TemporaryDirectory() as scratch, running_clickhouse(scratch) as clickhouse:
        for name, store in zip(MADE, ("", f"{clickhouse}/sample"), strict=True):
            Path(scratch, name).mkdir()
            os.chdir(Path(scratch, name))
            os.environ.update(CHECKREIN_STORE=store, CHECKREIN_HOME=str(Path(".checkrein").absolute()))
            fill(traces)
            print(checkrein("cost").stdout)
            checkrein("backup", "made/workspace")
            if store:
                dump(store, Path("made"))
            check_anonymous(Path("made"))
            shutil.rmtree(SAMPLE / name, ignore_errors=True)
            shutil.move("made", SAMPLE / name)


if __name__ == "__main__":
    main()
