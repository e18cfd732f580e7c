"""One control step of a canary."""

import dataclasses
import functools
import time

from ...core.workspace import Workspace
from ...harness.prompts.registry import find_prompt
from ...tracing.store import Store
from . import tables
from .ledger import CanaryLedger
from .records import RolloutStatus
from .rules import CanaryRules

_store = functools.lru_cache(maxsize=8)(Store)  # it remembers the fresh spans that it has worked out


def step(workspace: Workspace, status: RolloutStatus, now_ns: int) -> None:
    """The slow work holds no lock. Its result is dropped if the rollout has changed meanwhile."""
    rollout = status.rollout
    with workspace.catalog.read() as db:
        ledger = CanaryLedger(db, rollout.id, status.plan)
        versions = find_prompt(db, rollout.candidate_ref), find_prompt(db, rollout.baseline_ref)
    awaited = ledger.awaited
    ledger.advance(_store(workspace).outcomes(awaited) if awaited else [], now_ns)
    finding = ledger.settings.inspect(ledger.just_completed, _store(workspace), *versions)
    check, decision = CanaryRules(status, ledger, finding, now_ns).apply()
    with workspace.catalog.write() as db:
        if tables.overtaken(db, rollout) or not tables.claim(db, status):
            return
        ledger.save(db)
        if decision:
            tables.decide(db, rollout, dataclasses.replace(decision, time_ns=time.time_ns()))
        else:
            tables.keep_check(db, rollout, check)
