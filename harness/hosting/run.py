"""One run of a hosted task in a worker."""

import asyncio
import functools
import logging
import time
from collections.abc import Callable
from types import SimpleNamespace
from typing import ParamSpec, TypeVar, cast

from ...core.errors import UnavailableError
from ..durable.journal import Journal
from ..durable.records import HumanDecision, JournalEntry, LeaseHolder, QuestionKind, SavedTask
from ..durable.run import DurableRun
from ..durable.states import State, has_ended
from ..steps import Halt, Step
from .records import StepEvent

P = ParamSpec("P")
T = TypeVar("T")

RETRY_SECONDS = 0.5
LEAVING = "Its worker was shut down."

logger = logging.getLogger("checkrein")


class HostedRun(DurableRun):
    """No caller waits on it, so it waits out a server that is down. Its worker reports its end, with the answer."""

    def __init__(
        self, holder: LeaseHolder, saved: SavedTask, on_step: Callable[[StepEvent], None], leaving: asyncio.Event
    ) -> None:
        super().__init__(saved.record.trace_id, holder, saved)
        self.has_asked = False
        self._on_step, self._leaving = on_step, leaving
        calls = ("write", "ask", "reopen")
        patient = {name: functools.partial(retry_while_unavailable, getattr(self._journal, name)) for name in calls}
        self._journal = cast(Journal, SimpleNamespace(**patient))
        for entry in saved.entries:  # a kill may have lost their events
            self._tell(entry)

    def obey_signals(self) -> None:
        super().obey_signals()
        if self._leaving.is_set():
            raise Halt("suspended", LEAVING)

    async def decision(self, step: Step, kind: QuestionKind, is_new: bool = False) -> HumanDecision:
        try:
            return await super().decision(step, kind, is_new)
        except Halt:
            self.has_asked = True
            raise

    def release(self, status: State, reason: str | None) -> None:
        if has_ended(status):
            self._lost_spans.send_the_rest()

    async def _write(self, entry: JournalEntry) -> bool:
        is_written = await super()._write(entry)
        self._tell(entry)
        return is_written

    def _tell(self, entry: JournalEntry) -> None:
        if entry.is_finished and not entry.is_chore:
            failed = bool(entry.error or (entry.result and entry.result.error_type))
            self._on_step(StepEvent(path=entry.path, tool=entry.tool, failed=failed))


def retry_while_unavailable(operation: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """For a call that is safe to make twice."""
    is_logged = False
    while True:
        try:
            return operation(*args, **kwargs)
        except UnavailableError as error:
            if not is_logged:
                logger.warning("Trying again until it works: %s", error)
            is_logged = True
            time.sleep(RETRY_SECONDS)
