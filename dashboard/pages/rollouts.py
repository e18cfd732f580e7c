"""Rollouts: is the candidate safe on live traffic?"""

import streamlit as st

from ...core.backend import use
from ...core.display import count, dollars, plural
from ...core.errors import ConflictError
from ...evals.rollouts import Rollouts, RolloutStatus
from ...evals.rollouts.report import headline, is_stale
from ...evals.rollouts.words import percent
from ...tracing.names import PRODUCTION
from .. import view
from ..actions import ActionResult, Fields, Form
from ..filters import condition
from ..live import followed
from ..markup import Content, Html, show, tag
from ..parts import badge, heading, page_header, table, tile, version, with_code
from . import welcome
from .guards import guards, ramp
from .shadow_pairs import shadow_pairs

QUESTION = "Is the candidate safe on live traffic?"
TONES = {"promoted": "good", "ready": "good", "rolled_back": "bad", "alarm": "warn"}


def draw() -> None:
    options, status, warning = followed(_read)
    if status is None:
        return welcome.first_rollout(QUESTION)
    rollout = status.rollout
    sentence = [headline(status), tag("div.cause", with_code(status.reason))]
    show(page_header(QUESTION, sentence, TONES.get(rollout.state, "")), warning)
    chooser, buttons = st.columns([3, 2], vertical_alignment="bottom")
    if view.get("rollout") != rollout.id:
        st.query_params["rollout"] = rollout.id  # the page stays with it, so that its end is seen
    with chooser:
        view.choose("Rollout", "rollout", options)
    if rollout.state == "running":
        with buttons.container(horizontal=True, horizontal_alignment="right"):
            _promote(status)
            _roll_back(status)
    show(_tiles(status))
    guards(status, use(Rollouts).history(rollout.id))
    if rollout.mode == "shadow":
        shadow_pairs(rollout)
    else:
        ramp(status)
    return show(heading("Decisions", "The latest first."), _decisions(status))


def _read() -> tuple[dict[str, str], RolloutStatus | None, Html | None]:
    """The rollouts to choose from, the one in view, and a warning. By default it is the newest that runs."""
    every = use(Rollouts).statuses()
    options = {
        rollout.id: f"{rollout.candidate_ref}, a {rollout.mode} begun {view.moment(rollout.started_ns)[:-3]}"
        + ("" if rollout.state == "running" else f", {rollout.state.replace('_', ' ')}")
        for rollout in (status.rollout for status in every)
    }
    default = min(every, key=lambda status: status.rollout.state != "running", default=None)
    status = use(Rollouts).status(view.get("rollout")) if view.get("rollout") else default
    return options, status, _unwatched(status) if status else None


def _unwatched(status: RolloutStatus) -> Html | None:
    checked = status.latest.time_ns
    if not is_stale(status):
        return None
    cause = f"Nothing has checked this rollout since {view.moment(checked)}."
    fix = f"Its next task starts a controller, and so does `checkrein rollout status {status.rollout.name}`."
    return tag("p.warning", with_code(f"{cause} {fix}"))


def _promote(status: RolloutStatus) -> None:
    rollout, is_ready = status.rollout, status.latest.ready

    def promote(_: Fields) -> ActionResult:
        _check_running(rollout.id)
        return ActionResult(use(Rollouts).promote(rollout.id, force=not is_ready).reason)

    form = Form(f"promote-{rollout.id}-{is_ready}")
    with st.popover("Promote", type="primary" if is_ready else "secondary"):
        show(
            tag("div", version(rollout.candidate_ref), f" becomes {PRODUCTION}, for every user."),
            None if is_ready else tag("b.error", "It is not shown to be safe."),
        )
        text = "Yes, promote" if is_ready else "Promote without evidence"
        st.button(text, type="primary", **form.button("promote", promote))


def _roll_back(status: RolloutStatus) -> None:
    rollout = status.rollout

    def roll_back(fields: Fields) -> ActionResult:
        _check_running(rollout.id)
        return ActionResult(use(Rollouts).rollback(rollout.id, why=fields["why"].strip() or None).reason)

    form = Form(f"rollback-{rollout.id}")
    with st.popover("Roll back"), st.form(form.key, border=False, width=380):
        show(tag("div", "The rollout ends, and ", version(rollout.baseline_ref), " answers every user."))
        st.text_input("Why, for the record", key=form.field("why"))
        st.form_submit_button("Yes, roll back", type="primary", **form.button("roll-back", roll_back))


def _check_running(rollout_id: str) -> None:
    if (status := use(Rollouts).status(rollout_id)).rollout.state != "running":
        raise ConflictError(f"Your decision came too late, and changed nothing. {status.reason}")


def _tiles(status: RolloutStatus) -> Html:
    rollout, latest, plan = status.rollout, status.latest, status.plan
    is_shadow, is_running = rollout.mode == "shadow", rollout.state == "running"

    def tasks(page: str, ref: str, purpose: str) -> str:
        where = [condition("version", ref), condition("purpose", purpose)]
        where += [condition("env", rollout.env)] if rollout.env else []
        period = view.between(rollout.started_ns, rollout.changed_ns) | ({"until": None} if is_running else {})
        return view.to_unfiltered(page, where=where, **period)

    candidate = rollout.candidate_ref, "shadow" if is_shadow else PRODUCTION
    others = latest.tasks if is_shadow else latest.tasks - latest.candidate_tasks
    planned = "of tasks" if is_shadow else f"of users, in a ramp of {', '.join(map(percent, plan.shares))}"
    share = percent(rollout.sample if is_shadow else rollout.share)
    spent = dollars(latest.spent_usd), f"of {dollars(plan.max_usd)} at most", tasks("cost", *candidate)
    arms = {
        "the baseline": (others, rollout.baseline_ref, PRODUCTION),
        "the candidate": (latest.candidate_tasks, *candidate),
    }
    return tag(
        "div.tiles",
        (tile(version(ref), plural(n, "task"), arm, tasks("traces", ref, why)) for arm, (n, ref, why) in arms.items()),
        tile("Units tested", count(latest.units), "users, or else conversations or tasks"),
        tile("Shadowed" if is_shadow else "The candidate's share", share, planned),
        tile("The candidate spent", *spent) if plan.max_usd else None,
    )


def _decisions(status: RolloutStatus) -> Html:
    rows: list[list[Content]] = [
        [
            tag("span.nowrap", view.moment(decision.time_ns)),
            badge(decision.action.replace("_", " "), TONES.get(decision.action, "")),
            percent(decision.share),
            decision.by,
            with_code(decision.reason),
        ]
        for decision in reversed(status.decisions)
    ]
    return table(["Time", "Decision", "Share", "By", "Reason"], rows, numbers=["Share"])
