"""What a replay starts from: a stored trace, or one saved as a file with the prompts that it used."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

from ...core.errors import CheckreinError
from ...core.files import decode_text, read_bytes
from ...core.jsontext import from_json, parse_or_keep, to_json
from ...core.migrations import FORMAT_VERSION, KNOWN_FORMATS
from ...tracing.prices import PriceList
from ...tracing.store import load_trace
from ...tracing.trace import Trace
from ...versions import Prompt
from ...versions.lookup import registered_versions
from .tape import Recording

FORMAT_KEY = "checkreinFormat"
PROMPTS_KEY = "checkreinPrompts"


@dataclass(frozen=True)
class ReplaySource:
    tape: Recording
    prompts: list[Prompt]


def load_source(source: str | os.PathLike[str] | Trace) -> ReplaySource:
    """`source` is a trace, its id's first characters, or a file's path."""
    trace, saved_prompts = read_trace(source)
    tape = Recording(trace)
    return ReplaySource(tape, registered_versions(tape.versions) if saved_prompts is None else saved_prompts)


def read_trace(source: str | os.PathLike[str] | Trace) -> tuple[Trace, list[Prompt] | None]:
    """Return the trace that `source` names, and the prompts that were saved with it, if any."""
    if isinstance(source, Trace):
        return source, None
    if isinstance(source, str) and source.isalnum() and not Path(source).is_file():
        return load_trace(source), None
    return _read(Path(source))


def save_trace(trace: Trace, path: Path, prompts: list[Prompt] | None = None) -> None:
    """OTLP JSON, which `checkrein import` and other tools read too."""
    from ...tracing.otlp import encode_traces

    used = registered_versions(Recording(trace).versions) if prompts is None else prompts
    spans = encode_traces([span.span for span in trace.spans])
    document = {FORMAT_KEY: FORMAT_VERSION, **spans, PROMPTS_KEY: json.loads(to_json(used))}
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(document, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")
    except OSError as error:
        raise CheckreinError(f"{path} cannot be written: {error.strerror}. Name another file.") from error


def _read(path: Path) -> tuple[Trace, list[Prompt] | None]:
    from ...tracing.files import read_trace_file

    content = read_bytes(path)
    document = parse_or_keep(content.decode("utf-8-sig", errors="replace"))
    if isinstance(document, dict) and document.get(FORMAT_KEY, FORMAT_VERSION) not in KNOWN_FORMATS:
        raise CheckreinError(
            f"{path} is a saved trace of format {document[FORMAT_KEY]!r}, and this checkrein reads up to format "
            f"{FORMAT_VERSION}. Upgrade checkrein."
        )
    found = read_trace_file(content, path)
    if found is None:
        decode_text(content, path)  # names the cause, if that is the encoding
    if (count := len({span.trace_id for span in found.spans}) if found else 0) != 1 or found is None:
        raise CheckreinError(
            f"{path} holds {count} traces, and a replay needs one. "
            "Make such a file with `checkrein trace ID --save FILE`."
        )
    trace = Trace(found.spans, PriceList(), found.scores)
    if not isinstance(document, dict) or PROMPTS_KEY not in document:
        return trace, None
    try:
        return trace, [from_json(Prompt, json.dumps(each)) for each in document[PROMPTS_KEY]]
    except (ValueError, TypeError) as error:
        raise CheckreinError(f"{path}: its {PROMPTS_KEY} are damaged. Save the trace again.") from error
