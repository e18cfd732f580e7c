"""Reading the result files of tau-bench and tau2-bench, which hold an agent's conversations with a simulated user."""

import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...core.jsontext import to_text
from ...core.messages import Message, ToolCall, assistant_message, message_text, tool_calls, tool_message
from ...core.times import parse_iso_time
from ...core.usage import Usage
from ..datasets.dataset import digest
from ..runs.trial import Trial
from ..tables import label
from .results import Episode, EpisodeModelCall, EpisodeToolCall, Results, read_episodes, run_info

REWARD = "reward"
_SIMULATED_USER = "simulated_user"
_STATUS_BY_ENDING = {
    "max_steps": "stopped",
    "timeout": "stopped",
    "too_many_errors": "failed",
    "agent_error": "failed",
}


def read_tau_bench(document: Any, path: Path) -> Results | None:
    """Read a tau-bench result file, or return None if the document is not one."""
    match document:
        case [{"task_id": _, "traj": _}, *_]:
            note = f"{path.name} has no model name, tokens or times: its calls are unpriced, and dated now."
            return Results(run_info(path, [REWARD]), read_episodes(path, "result", document, _tau_bench), [note])
    return None


def read_tau2(document: Any, path: Path) -> Results | None:
    """Read a tau2-bench result file, or return None if the document is not one."""
    match document:
        case {"simulations": list(simulations), "info": dict(info)}:
            episodes = read_episodes(path, "simulation", simulations, lambda one: _tau2(one, document))
            version, domain = _name(info, "agent_info", "llm"), _name(info, "environment_info", "domain_name")
            return Results(run_info(path, [REWARD], version=version, dataset=domain), episodes)
    return None


def _tau_bench(result: dict[str, Any]) -> Episode:
    messages, info, now = result["traj"], result.get("info") or {}, time.time_ns()
    calls: list[EpisodeModelCall | EpisodeToolCall] = []
    asked: dict[str, ToolCall] = {}
    for index, message in enumerate(messages):
        moment = now + index * 1000  # the file has no times, so this only keeps the order
        asked |= {call.id: call for call in tool_calls(message)}
        if message["role"] == "assistant":
            calls.append(EpisodeModelCall(start_ns=moment, end_ns=moment, sent=messages[:index], reply=message))
        elif message["role"] == "tool":
            text, call = message_text(message), asked[message["tool_call_id"]]
            error = text.removeprefix("Error: ") if text.startswith("Error: ") else None
            calls.append(EpisodeToolCall(start_ns=moment, end_ns=moment, call=call, result=text, error=error))
    trial = replace(
        _trial(result, result["reward"], messages, info.get("task")),
        outcome="failed" if info.get("error") else "completed",
        error=info.get("error") and to_text(info["error"]),
        metadata={"user_cost": info["user_cost"]} if info.get("user_cost") else {},
    )
    return Episode(trial, "tau-bench", digest(result), calls, now, calls[-1].end_ns if calls else now, trial.outcome)


def _tau2(simulation: dict[str, Any], document: dict[str, Any]) -> Episode:
    start, end = parse_iso_time(simulation["start_time"]), parse_iso_time(simulation["end_time"])
    seen, calls = _tau2_conversation(simulation["messages"], document["info"], start)
    task = next((task for task in document.get("tasks") or () if task["id"] == simulation["task_id"]), None)
    reward, ending = _part(simulation, "reward_info", REWARD), simulation.get("termination_reason")
    status = _STATUS_BY_ENDING.get(str(ending), "completed")
    trial = replace(
        _trial(simulation, reward, seen, _part(task, "user_scenario")),
        outcome="missing" if reward is None else "completed" if status == "completed" else "failed",
        error=ending if reward is None or status != "completed" else None,
        latency_ms=sum(call.end_ns - call.start_ns for call in calls if not call.side) / 1e6 or None,
    )
    agent = _name(document, "info", "environment_info", "domain_name") or "tau2"
    return Episode(trial, agent, str(simulation["id"]), calls, start, end, status)


def _tau2_conversation(
    entries: list[dict[str, Any]], info: dict[str, Any], start: int
) -> tuple[list[Message], list[EpisodeModelCall | EpisodeToolCall]]:
    """Convert the `entries` of one tau2-bench conversation, and return `(messages, calls)`.

    `messages` is the conversation as the agent saw it. `calls` has the model and tool calls of both the agent and the
    simulated user. An entry's timestamp is taken as the end of the call that produced it.
    """
    policy = _part(info, "environment_info", "policy")
    seen: list[Message] = [{"role": "system", "content": policy}] if policy else []
    calls: list[EpisodeModelCall | EpisodeToolCall] = []
    asked: dict[str, ToolCall] = {}
    for index, entry in enumerate(entries):
        end = max(parse_iso_time(entry["timestamp"]) if entry.get("timestamp") else start, start + 1000)
        side = _SIMULATED_USER if "user" in (entry["role"], entry.get("requestor")) else None
        if entry["role"] == "tool":
            text = message_text(entry)
            message = tool_message(entry["id"], text)
            error = text.removeprefix("Error: ") or "error" if entry.get("error") else None
            call = asked[entry["id"]]
            calls.append(EpisodeToolCall(start_ns=start, end_ns=end, side=side, call=call, result=text, error=error))
        else:
            wanted = [ToolCall(c["id"], c["name"], to_text(c["arguments"])) for c in entry.get("tool_calls") or ()]
            asked |= {call.id: call for call in wanted}
            reply, usage = assistant_message(entry.get("content"), wanted), entry.get("usage") or {}
            message = reply | {"role": entry["role"]}
            is_greeting = index == 0 and not usage
            if usage or (entry["role"] == "assistant" and not is_greeting):
                calls.append(
                    EpisodeModelCall(
                        start_ns=start,
                        end_ns=end,
                        side=side,
                        sent=[] if side else seen.copy(),  # the file does not hold the simulated user's prompt
                        reply=reply,
                        model=_name(info, "user_info" if side else "agent_info", "llm"),
                        usage=Usage(usage.get("prompt_tokens"), usage.get("completion_tokens")),
                        cost_usd=entry.get("cost") or None,  # 0 means that the model had no price
                    )
                )
        if not side or (message["role"] == "user" and "tool_calls" not in message):
            seen.append(message)
        start = end
    return seen, calls


def _trial(record: dict[str, Any], reward: Any, messages: list[Message], task: Any) -> Trial:
    def said_by(role: str) -> list[str]:
        return [text for message in messages if message["role"] == role and (text := message_text(message))]

    return Trial(
        str(record["task_id"]),
        int(record.get("trial") or 0),
        {REWARD: None if reward is None else float(reward)},
        input=next(iter(said_by("user")), None),
        output=next(reversed(said_by("assistant")), None),
        case_hash=digest(task) if task else None,
    )


def _part(value: Any, *path: str) -> Any:
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def _name(value: Any, *path: str) -> str | None:
    return label(_part(value, *path))
