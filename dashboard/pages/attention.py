"""What is open now, whatever the filters: alerts, rollouts and approvals."""

from ...core.backend import use
from ...core.display import plural, shorten
from ...evals.alerts import Alert
from ...evals.rollouts import Rollouts
from ...evals.rollouts.report import headline
from ...harness import control
from ...tracing.names import PRODUCTION
from .. import view
from ..filters import condition
from ..markup import Html, tag
from ..parts import badge, link, with_code


def _open_items(alerts: list[Alert]) -> Html:
    rows = [*map(_alert, alerts), *_rollouts(), *_approvals()]
    return tag("div.matters", rows) if rows else tag("div.muted", "No alert, rollout or approval is open.")


def _alert(alert: Alert) -> Html:
    agent = [] if alert.subject == PRODUCTION else [condition("agent", alert.subject)]
    live = [condition("purpose", PRODUCTION), *agent]
    addresses = {
        "rollout": view.to("rollouts", rollout=alert.subject),
        "error_rate": view.to_unfiltered("traces", where=live, status="failed"),
        "latency": view.to_unfiltered("traces", where=live, since="24h", order="slowest"),
        "spend": view.to_unfiltered("cost", where=agent, since="24h"),
        "silence": view.to_unfiltered("traces", where=live),
    }
    unsent = f" Its message was not delivered: {alert.fault}" if alert.delivery == "failed" else ""
    since = f"Since {view.moment(alert.opened_ns)[:-3]}.{unsent}"
    return _open_item(
        badge("alert", "bad"), f"{alert.subject}: " * bool(agent) + alert.text, since, addresses[alert.kind]
    )


def _rollouts() -> list[Html]:
    return [
        _open_item(
            badge("rollout", "warn" if status.latest.alarm else "good"),
            headline(status),
            status.reason,
            view.to("rollouts", rollout=status.rollout.id),
        )
        for status in use(Rollouts).statuses(only_running=True)
    ]


def _approvals() -> list[Html]:
    waiting = [question for task in control.tasks(ended=0) for question in task.waiting]
    if not waiting:
        return []
    tools = shorten(", ".join(dict.fromkeys(question.tool for question in waiting)), 80)
    claim = f"{plural(len(waiting), 'tool call')} wait{'s' * (len(waiting) == 1)} for a person."
    since = view.moment(min(question.asked_ns for question in waiting))[:-3]
    return [_open_item(badge("approval", "warn"), claim, f"{tools}, since {since}", view.to("review"))]


def _open_item(kind: Html, claim: str, detail: str, address: str) -> Html:
    words = tag("span", with_code(claim), " ", tag("span.muted", with_code(detail)))
    return link([tag("span", kind), words, "→"], address, "matter")
