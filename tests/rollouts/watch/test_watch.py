"""`rollout watch` on stored spans. The clock is moved by hand, so that no test waits for a window."""

import itertools
import random
import re
import secrets
import time

import pytest

from checkrein import tracing
from checkrein.core.backend import use
from checkrein.core.workspace import current_workspace
from checkrein.harness import get_prompt
from checkrein.rollouts import Rollouts
from checkrein.tracing import names
from checkrein.tracing.queries import PruneRequest
from checkrein.tracing.store import Store
from support.in_process import checkrein, checkrein_json
from support.pages import View
from support.spans import SECOND, call, keep, span, task
from support.traffic import register

WINDOW = 600
WATCH = ("rollout", "watch", "support", "--baseline", "v1", "--candidate", "v2")
WIDE = ("--margin", "0.2", "--skip", "latency", "--skip", "cost")  # decided within a few hundred tasks
COMMIT = "3fa2b1c" + "0" * 33


class Deployment:
    """An agent that sends plain OpenTelemetry spans, with one task each second from `now`."""

    def __init__(self, now):
        self.now, self.random, self.numbers = now, random.Random(0), itertools.count(1)

    def spans(
        self, count, split=0.5, failures=(0.05, 0.05), crashes=0, releases=("v1", "v2"), more=None, seconds=(1, 1)
    ):
        """Return the spans of `count` tasks. Each pair holds the baseline's value and the candidate's."""
        made = []
        for _ in range(count):
            self.now += SECOND
            side = self.random.random() < split
            if not (side and self.random.random() < crashes):
                failed = self.random.random() < failures[side]
                made.append(self.task(releases[side], failed, more and more(side), seconds=seconds[side]))
        return made

    def task(self, release, failed=False, more=None, **fields):
        attributes = (more or {}) | ({names.ERROR_TYPE: "KeyError"} if failed else {})
        resource = {"service.version": release} if release else {}
        fields = {"start": self.now, "seconds": 1, "status_code": 2 * failed, "resource": resource} | fields
        return task(next(self.numbers), attributes, **fields)

    def send(self, count, **how):
        keep(*(made := self.spans(count, **how)))
        return made

    def check(self, after=2 * WINDOW):
        self.now += after * SECOND
        return use(Rollouts).check("support")


@pytest.fixture
def live(monkeypatch):
    deployment, ids = Deployment(time.time_ns() - 30_000 * SECOND), random.Random(0)
    monkeypatch.setattr(time, "time_ns", lambda: deployment.now)
    monkeypatch.setattr(secrets, "token_hex", lambda size: ids.randbytes(size).hex())
    return deployment


@pytest.fixture
def earlier():
    """A deployment that began two hours ago, for a watch with `--since 3h`."""
    return Deployment(time.time_ns() - 7200 * SECOND)


def release_of(root):
    return root.resource["service.version"]


def number_of(root):
    return int(root.trace_id[::-1], 16)


def verdicts(status):
    return {guard.name: guard.verdict for guard in status.latest.guards}


@pytest.mark.both_engines
def test_a_release_that_fails_more_is_worse_and_wait_exits_with_1(backend, earlier):
    earlier.send(300, failures=(0.05, 0.5), more=lambda _: {names.USER: f"u{earlier.random.randrange(10**9)}"})
    done = checkrein(*WATCH, "--since", "3h", "--wait", status=1)
    assert done.stdout.startswith("support@v2, a watch against v1: worse.")
    assert re.search(r"the share of failed tasks rose from [\d.]+% to [\d.]+%.* Errors: KeyError", done.stdout)
    assert "holds only if the split is random" in done.stdout
    assert "holds only if the split is random" in done.stderr
    (listed,) = checkrein_json("rollout", "status")  # one task came before the candidate's first, and is no unit
    assert (listed["mode"], listed["state"], listed["units"], listed["tasks"]) == ("watch", "worse", 299, 300)


def test_an_equal_release_is_safe_with_a_share_and_wait_exits_with_0(backend, earlier):
    earlier.send(900)
    result = checkrein_json(*WATCH, *WIDE, "--share", "50%", "--since", "3h", "--wait")
    assert (result["state"], result["share"]) == ("safe", 0.5)
    assert "Missing tasks and extra failures cost it less than 20% of its tasks." in result["reason"]


def test_with_no_share_nothing_is_called_safe_and_wait_exits_with_3(earlier):
    earlier.send(600)
    result = checkrein_json(
        *WATCH, *WIDE, "--since", "3h", "--window", "0.1s", "--max-time", "0.2s", "--wait", status=3
    )
    assert {guard["name"]: guard["verdict"] for guard in result["guards"]}["traffic"] == "unknown"
    assert "still undecided at its time limit" in result["reason"]


def test_every_default_guard_can_pass_and_a_share_can_be_given_later(live):
    checkrein(*WATCH, "--margin", "0.15")
    live.send(1500, failures=(0.01, 0.01))
    status = live.check()
    assert verdicts(status) == {"failures": "safe", "latency": "safe", "cost": "safe", "traffic": "unknown"}
    assert (status.rollout.state, "only --share reveals that" in status.reason) == ("running", True)
    assert "keeps its evidence" in checkrein(*WATCH, "--margin", "0.15", "--share", "0.5").stderr
    live.send(700, failures=(0.01, 0.01))
    assert "may be losing 15% of its tasks without a trace" in (reason := live.check().reason)
    assert "takes about 910 units at this share" in reason
    live.send(2800, failures=(0.01, 0.01))
    assert (live.check().rollout.id, use(Rollouts).status("support").rollout.state) == (status.rollout.id, "safe")


def test_a_slower_release_is_worse(live):
    checkrein(*WATCH)
    live.send(400, seconds=(1, 3))
    assert "the share of tasks over 1.2 s rose from 0% to 100%" in live.check().reason


def test_a_more_expensive_release_is_worse(live):
    checkrein(*WATCH)
    tokens = {"v1": 1000, "v2": 4000}
    roots = live.send(400)
    keep(*(call(number_of(root), tokens=(tokens[release_of(root)], 0), start=root.start_ns) for root in roots))
    assert "cost per task rose from 1.00x to 2.00x" in live.check().reason


@pytest.mark.parametrize("before", [675, 700])
def test_a_ramp_during_an_outage_is_not_harm(live, before):
    checkrein(*WATCH)
    live.send(1, split=1, failures=(0, 0))  # the first block begins here, so 675 puts the ramp inside a block
    live.send(before - 1, split=0.05, failures=(0.02, 0.02))
    live.send(700, split=0.6, failures=(0.5, 0.5))
    status = live.check()
    assert status.rollout.state == "running"
    assert status.latest.guards[0].low < 0 < status.latest.guards[0].high
    assert abs(status.latest.guards[0].difference) < 0.15  # pooled over the whole time, it is about 0.3


def test_releases_that_never_serve_together_are_not_compared(live):
    checkrein(*WATCH)
    live.send(200, split=0, failures=(0, 0))
    live.send(200, split=1, failures=(1, 1))
    assert "have not served at the same time" in live.check().reason


@pytest.mark.parametrize("crashes", [1, 0.4])
def test_missing_traffic_is_harm_only_with_a_share(live, crashes):
    checkrein(*WATCH, "--share", "50")
    live.send(700, crashes=crashes)
    status = live.check()
    assert (status.rollout.state, verdicts(status)["traffic"]) == ("worse", "harmful")
    assert "Its traffic is going missing" in status.reason
    checkrein(*WATCH, *WIDE, "--since", "1h")
    assert live.check().rollout.state == "running"


@pytest.mark.both_engines
@pytest.mark.parametrize(("kept", "verdict"), [(4, "safe"), (2, "undecided")])
def test_tasks_lost_from_users_who_had_other_tasks_keep_a_release_from_being_safe(live, kept, verdict):
    checkrein(*WATCH, *WIDE, "--margin", "0.4", "--share", "50%")
    tasks = []
    for number in range(300):
        live.now += SECOND
        release, count = ("v2", kept) if number % 2 == 0 else ("v1", 4)
        tasks += [live.task(release, more={names.USER: f"u{number}"}) for _ in range(count)]
    keep(*tasks)
    assert verdicts(live.check()) == {"failures": "safe", "traffic": verdict}


def test_a_deployment_gets_time_to_start_and_to_change_its_share(live):
    checkrein(*WATCH, "--share", "20%")
    live.send(300, split=0)
    live.send(500, split=0.2)
    checkrein(*WATCH, "--share", "70%")
    live.send(300, split=0.2)
    live.send(500, split=0.7)
    status = live.check()
    assert (status.rollout.state, status.rollout.share) == ("running", 0.7)
    assert [(each.action, each.share) for each in status.decisions] == [("started", 0.2), ("ramped", 0.7)]
    live.send(300, split=0.2)
    assert live.check().rollout.state == "worse"


@pytest.mark.parametrize("seconds_deployed", [300, 1300])
def test_since_may_reach_back_to_before_the_deployment(live, seconds_deployed):
    live.send(1500, split=0)
    live.send(seconds_deployed)
    checkrein(*WATCH, "--share", "50%", "--since", "1h")
    assert live.check(after=1).rollout.state == "running"
    assert verdicts(live.check())["traffic"] != "harmful"


@pytest.mark.parametrize("is_started_first", [True, False])
def test_users_from_before_the_deployment_are_tested_after_it(live, is_started_first):
    def user(_):
        return {names.USER: f"u{live.random.randrange(100)}"}

    if is_started_first:
        checkrein(*WATCH)
    live.send(700, split=0, more=user)
    live.check() if is_started_first else checkrein(*WATCH, "--since", "1h")
    live.send(300, failures=(0, 1), more=user)
    assert live.check().rollout.state == "worse"


def test_a_share_that_is_too_low_cannot_hide_missing_traffic(live):
    checkrein(*WATCH, *WIDE, "--share", "10%")
    live.send(600, crashes=0.5)
    status = live.check()
    assert (status.rollout.state, verdicts(status)) == ("running", {"failures": "safe", "traffic": "unknown"})
    assert "but its --share is 10%" in status.reason


@pytest.mark.parametrize("key", [names.USER, names.CONVERSATION])
def test_a_returning_user_or_conversation_counts_once(live, key):
    checkrein(*WATCH)
    for _ in range(3):
        live.send(300, failures=(0, 1), more=lambda side: {key: f"{side} {live.random.randrange(2)}"})
        status = live.check(after=3600 + 2 * WINDOW)
    assert (status.rollout.state, status.latest.tasks, status.latest.units) == ("running", 900, 4)


def test_a_release_that_breaks_only_later_turns_is_worse(live):
    checkrein(*WATCH)
    turns = []
    for number in range(150):
        release = live.random.choice(["v1", "v2"])
        for turn in range(3):
            live.now += SECOND
            turns.append(live.task(release, release == "v2" and turn > 0, {names.CONVERSATION: f"c{number}"}))
    keep(*turns)
    assert live.check().rollout.state == "worse"


def test_the_result_does_not_depend_on_when_it_is_checked(live):
    checkrein(*WATCH)
    for _ in range(6):
        live.send(277, more=lambda _: {names.USER: f"u{live.random.randrange(900)}"})
        live.check(after=0)
    often = live.check(after=7200)
    with current_workspace().catalog.write() as db:  # the same watch, as if nothing had checked it
        db.execute("DELETE FROM rollout_units")
        db.execute("UPDATE rollouts SET tally = '{}', latest = json_set(latest, '$.units', 0)")
    assert live.check(after=0).latest == often.latest
    assert often.latest.units > 700


def test_late_spans_and_late_scores_count_within_the_window(live):
    checkrein(*WATCH, "--metric", "resolved")
    roots = live.spans(WINDOW - 1, failures=(0, 0))
    assert "No task of support has arrived" in live.check(after=300).reason
    keep(*roots)
    status = live.check(after=200)
    assert (status.latest.tasks, status.latest.units) == (WINDOW - 1, 0)
    for root in roots[::5]:
        tracing.score("resolved", release_of(root) == "v1", trace_id=root.trace_id)
    assert tracing.flush()
    assert "resolved fell from 100% to 0%" in live.check(after=101).reason


def test_scores_that_only_one_release_gets_raise_an_alarm(live):
    checkrein(*WATCH, *WIDE, "--share", "50%", "--metric", "resolved")
    for root in live.send(200, failures=(0, 0)):
        if release_of(root) == "v1":
            tracing.score("resolved", True, trace_id=root.trace_id)
    assert tracing.flush()
    live.check()
    assert [each.action for each in live.check().decisions] == ["started", "alarm"]


def test_a_task_that_dies_after_its_first_call_has_failed(live):
    checkrein(*WATCH)
    roots, agent = live.spans(100, failures=(0, 0)), {names.AGENT: "support"}
    keep(*(call(number_of(root), more=agent, start=root.start_ns, resource=root.resource) for root in roots))
    keep(*(root for root in roots if release_of(root) == "v1"))
    assert "Errors: no end within the window" in live.check().reason


@pytest.mark.both_engines
def test_a_service_with_no_agent_span_behind_a_gateway_and_a_short_commit(earlier):
    spans = []
    for number in range(1, 201):
        is_new, start = earlier.random.random() < 0.5, earlier.now + number * SECOND
        resource = {"service.name": "support", names.COMMIT: COMMIT if is_new else "f" * 40}
        server = span(number, 1, 99, start=start, resource=resource, otel_kind=2, status_code=2 * is_new)
        spans += [server, call(number, start=start, resource=resource)]
    keep(*spans)
    done = checkrein(*WATCH[:3], "--baseline=fffffff", "--candidate=3fa2b1c", "--since=3h", "--wait", status=1)
    assert "failed tasks rose from 0% to 100%" in done.stdout


def test_only_the_agents_production_tasks_of_the_environment_count(live):
    checkrein(*WATCH, "--env", "prod")
    prod = {names.ENV: "prod"}
    keep(*(live.task(release, more=prod) for release in ("v1", "v2", "v3", None)))
    keep(live.task("v2"), live.task("v2", more=prod | {names.PURPOSE: "eval"}), live.task("v2", more=prod, agent="x"))
    latest = live.check(after=7200).latest
    assert (latest.tasks, latest.candidate_tasks, latest.units) == (2, 1, 2)


def test_pruning_keeps_the_evidence_and_forgets_the_user(live):
    checkrein(*WATCH)
    live.send(1, split=1)  # testing begins with the candidate's first task
    live.send(99, more=lambda _: {names.USER: f"u{live.now}"})
    before = live.check().latest
    use(Store).prune(PruneRequest(users=[f"u{live.now - 2 * WINDOW * SECOND}"]))
    with current_workspace().catalog.read() as db:
        assert db.execute("SELECT count(*), count(unit) FROM rollout_units").fetchone()[:] == (100, 99)
    use(Store).prune(PruneRequest(before_ns=live.now))
    after = live.check().latest
    assert (after.guards, after.tasks, after.units) == (before.guards, 100, 100)


def test_a_misspelt_candidate_ends_the_watch_and_names_the_real_releases(live):
    checkrein(*WATCH)
    live.send(500, releases=("v1", "v2.0"))
    assert "No task has come from the release v2. Check its name. Tasks came from: v2.0" in live.check(0).reason
    assert (live.check().rollout.state, "v2.0" in use(Rollouts).status("support").reason) == ("finished", True)


@pytest.mark.parametrize(("other", "state"), [(100, "finished"), (3, "worse")])
def test_with_a_share_a_misspelt_candidate_is_told_from_one_that_crashes(live, other, state):
    checkrein(*WATCH, "--share=50%")
    live.send(100, split=0)
    live.send(other, split=1, releases=("v1", "v2.0"))
    status = live.check()
    assert (status.rollout.state, "Tasks came from: v2.0" in status.reason) == (state, True)


def test_spans_that_arrive_after_the_window_are_explained(live):
    checkrein(*WATCH)
    late = live.spans(20)
    live.check()
    keep(*late)
    assert "20 tasks arrived too late to be tested" in live.check(after=1).reason


def test_traces_with_no_release_are_explained(live):
    checkrein(*WATCH)
    live.send(5, releases=(None, None))
    assert "5 tasks had no release. Set `service.version`" in live.check(0).reason


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["support", "--baseline=1", "--candidate=v2"], "from the baseline 1. Check its name. Tasks came from: v1"),
        (["suport", "--baseline=v1", "--candidate=v2"], "Did you mean support?"),
        (["support", "--baseline=v1", "--candidate=v1"], "two different releases"),
        (["support", "--baseline=v1", "--candidate="], "names of the agent and of both releases"),
        *(([*WATCH[2:], f"--share={share}"], "Write it as 10% or 0.1") for share in ("1", "0", "100%", "nan", "half")),
        ([*WATCH[2:], "--since=2200-01-01"], "in the future"),
        ([*WATCH[2:], "--metric=traffic"], "built-in guard"),
    ],
)
def test_bad_input_starts_nothing(earlier, arguments, message):
    earlier.send(10)
    assert message in checkrein("rollout", "watch", *arguments, status=2).stderr
    assert not use(Rollouts).statuses()


def test_a_watch_moves_no_traffic_and_can_be_stopped(backend):
    register()
    watch = (*WATCH[:3], "--baseline=1.0.0", "--candidate=1.1.0", "--share=99%")  # named like the prompt's versions
    assert checkrein(*watch).stdout == "support@1.1.0, a watch against 1.0.0: running at 99%.\n"
    with tracing.task("support"):
        assert get_prompt("support@production").version == "1.0.0"
    assert tracing.flush()
    for command in (["promote", "support", "--force"], ["rollback", "support"]):
        assert "cannot move its traffic" in checkrein("rollout", *command, status=2).stderr
    for other in ([*watch, "--margin=0.1"], WATCH, ["rollout", "start", "support@1.1.0", "--canary=5"]):
        assert "checkrein rollout stop support" in checkrein(*other, status=2).stderr
    stopped = checkrein_json("rollout", "stop", "support")
    assert (stopped["state"], stopped["share"], get_prompt("support@production").version) == ("finished", 0.99, "1.0.0")
    checkrein("rollout", "start", "support@1.1.0", "--canary=5")
    stopped = checkrein_json("rollout", "stop", "support")
    assert (stopped["mode"], stopped["state"], stopped["share"]) == ("canary", "finished", 0)


def test_the_dashboard_shows_a_watch_and_its_verdict(earlier):
    checkrein(*WATCH)
    page = View(page="rollouts")
    assert "Promote" not in [button.label for button in page.app.button]
    assert "stopped it" in page.press("Yes, stop").text
    sent = earlier.send(200, failures=(0.05, 0.6))
    checkrein(*WATCH, "--since=3h", "--share=50%", "--wait", status=1)
    page = View(page="rollouts")
    assert "support@v2, a watch against v1: worse." in page.text
    assert "missing traffic" in page.text
    candidates = sum(release_of(each) == "v2" for each in sent)
    assert f"{candidates} " in page.follow("the candidate").text
