"""Reading the JSON logs of the Inspect evaluation framework.

Each Inspect sample becomes a case, and each epoch becomes a trial. Model calls that Inspect's scorers made are recorded
as a judge's calls.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...core.errors import CheckreinError
from ...core.jsontext import to_text
from ...core.messages import Message, ToolCall, assistant_message, message_text, tool_message
from ...core.times import parse_iso_time
from ...core.usage import Usage
from ..datasets.dataset import digest
from ..runs.trial import Trial
from ..tables import score_readings
from .results import Episode, EpisodeModelCall, EpisodeToolCall, Results, read_episodes, run_info

_GRADES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}  # correct, partly correct, incorrect, no answer
_ATTACHMENT = "attachment://"

Record = dict[str, Any]


def read_inspect(document: Any, path: Path) -> Results | None:
    """Read an Inspect log, or return None if the document is not one."""
    match document:
        case {"eval": {"task": str(task), "model": str(model)} as spec}:
            if not isinstance(samples := document.get("samples"), list):
                raise CheckreinError(f"{path} is an Inspect log with no samples. Run the task with log_samples on.")
            episodes = read_episodes(path, "sample", samples, lambda sample: _episode(sample, spec))
            scores = dict.fromkeys(name for episode in episodes for name in episode.trial.scores)
            status = document.get("status", "success")
            notes = [] if status == "success" else [f"{path.name} has the status {status!r}, so it may lack samples."]
            return Results(run_info(path, scores, version=model, dataset=task), episodes, notes)
    return None


def _episode(sample: Record, spec: Record) -> Episode:
    sample = _with_attachments(sample, sample.get("attachments") or {})
    events, given, scores = sample.get("events") or [], sample["input"], dict(_scores(sample))
    calls = list(_calls(events))
    start = parse_iso_time(events[0]["timestamp"] if events else spec["created"])
    seconds, error = sample.get("total_time"), (sample.get("error") or {}).get("message")
    end = max([start + round((seconds or 0) * 1e9), *(call.end_ns for call in calls)])
    given = given if isinstance(given, str) else [_message(message) for message in given]
    answer = _reply(sample.get("output") or {})
    status = "failed" if error else "stopped" if sample.get("limit") else "completed"
    trial = Trial(
        str(sample["id"]),
        int(sample.get("epoch", 1)) - 1,
        scores,
        outcome="missing" if not scores else "completed" if status == "completed" else "failed",
        input=given,
        expected=sample.get("target") or None,
        output=answer and message_text(answer),
        error=error,
        metadata=dict(sample.get("metadata") or {}),
        case_hash=digest([given, sample.get("target")]),
        latency_ms=seconds and seconds * 1000,
    )
    return Episode(trial, spec["task"], f"{spec.get('run_id')} {spec.get('task_id')}", calls, start, end, status)


def _scores(sample: Record) -> Iterator[tuple[str, float | None]]:
    for scorer, score in (sample.get("scores") or {}).items():
        value = score["value"]
        parts = {f"{scorer}.{key}": part for key, part in value.items()} if isinstance(value, dict) else {scorer: value}
        for name, part in parts.items():
            yield name, _GRADES.get(str(part), score_readings(part).get("."))


def _calls(events: list[Record]) -> Iterator[EpisodeModelCall | EpisodeToolCall]:
    scoring: set[str] = set()  # the ids of the scorers' spans
    in_scorer_step = False  # older logs have steps instead of spans
    for event in events:
        kind = event["event"]
        if kind == "span_begin" and (event.get("type") == "scorer" or event.get("parent_id") in scoring):
            scoring.add(event["id"])
        elif kind == "step" and event.get("type") == "scorer":
            in_scorer_step = event["action"] == "begin"
        elif kind == "tool" or (kind == "model" and event.get("cache") != "read"):
            yield _call(event, "judge" if in_scorer_step or event.get("span_id") in scoring else None)
        yield from _calls(event.get("events") or [])


def _call(event: Record, side: str | None) -> EpisodeModelCall | EpisodeToolCall:
    start, end = parse_iso_time(event["timestamp"]), parse_iso_time(event.get("completed") or event["timestamp"])
    if event["event"] == "tool":
        result, error = message_text({"content": event.get("result")}), (event.get("error") or {}).get("message")
        return EpisodeToolCall(
            start_ns=start, end_ns=end, side=side, call=_tool_call(event), result=result, error=error
        )
    output = event.get("output") or {}
    usage = output.get("usage") or {}
    return EpisodeModelCall(
        start_ns=start,
        end_ns=end,
        side=side,
        error=event.get("error"),
        sent=[_message(message) for message in event["input"]],
        reply=_reply(output),
        model=str(event["model"]),
        response_model=output.get("model"),
        usage=_usage(usage) if usage else Usage(),
        cost_usd=usage.get("total_cost"),
        tools=[{key: tool.get(key) for key in ("name", "description", "parameters")} for tool in event["tools"]],
    )


def _usage(usage: Record) -> Usage:
    """Convert Inspect's token counts to a `Usage`.

    Depending on the provider, Inspect's input count may leave out cached tokens, and its output count may leave out
    reasoning tokens. This is detected by comparing their sum with `total_tokens`, and the omitted tokens are added.
    """
    sent, received = usage["input_tokens"], usage["output_tokens"]
    read, written = usage.get("input_tokens_cache_read"), usage.get("input_tokens_cache_write")
    cached, reasoning = (read or 0) + (written or 0), usage.get("reasoning_tokens")
    beyond = usage.get("total_tokens", 0) - sent - received
    if beyond in (cached, cached + (reasoning or 0)):
        sent, beyond = sent + cached, beyond - cached
    return Usage(sent, received + (beyond if beyond == reasoning else 0), read, written, reasoning_tokens=reasoning)


def _reply(output: Record) -> Message | None:
    return _message(output["choices"][0]["message"]) if output.get("choices") else None


def _message(message: Record) -> Message:
    if message["role"] == "tool":
        return tool_message(message.get("tool_call_id") or "", message_text(message))
    calls = [_tool_call(call) for call in message.get("tool_calls") or ()]
    return assistant_message(message.get("content"), calls) | {"role": message["role"]}


def _tool_call(call: Record) -> ToolCall:
    return ToolCall(call["id"], call["function"], to_text(call["arguments"]))


def _with_attachments(value: Any, attachments: dict[str, str]) -> Any:
    """Replace references to attachments with their text. Inspect stores each long text only once."""
    if isinstance(value, dict):
        return {key: _with_attachments(item, attachments) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_attachments(item, attachments) for item in value]
    if isinstance(value, str) and value.startswith(_ATTACHMENT):
        return attachments.get(value.removeprefix(_ATTACHMENT), value)
    return value
