"""Whether a canary's model calls use the model and parameters that its version changes."""

import contextlib
from collections.abc import Iterable
from dataclasses import dataclass, field

from ...core.errors import NotFoundError
from ...harness.prompts import Prompt
from ...harness.prompts.settings_used import UNKNOWN, UsedSettings, changed_settings, ignored_setting, settings_used
from ...tracing.store import Store
from ...tracing.trace import Trace
from .units import AssignedTask

TASKS_TO_INSPECT = 25  # of each arm; an agent may use the version's model in only some of its tasks


@dataclass(frozen=True)
class SettingsFinding:
    is_pending: bool = False  # no task of the candidate has been inspected yet
    is_final: bool = False  # no further task will be
    ignored: str | None = None  # the reason, if a changed setting has reached no call
    doubt: str | None = None  # what the traces cannot confirm


@dataclass
class _ArmSettings:
    tasks: int = 0
    used: UsedSettings = field(default_factory=dict)


@dataclass
class SettingsCheck:
    """What the first completed tasks of each arm used. It is saved between control steps."""

    canary: _ArmSettings = field(default_factory=_ArmSettings)
    control: _ArmSettings = field(default_factory=_ArmSettings)

    def inspect(
        self, completed: Iterable[AssignedTask], store: Store, candidate: Prompt, baseline: Prompt
    ) -> SettingsFinding:
        if not (changed := changed_settings(candidate, baseline)):
            return SettingsFinding()
        for task in completed:
            if (arm := self.canary if task.canary else self.control).tasks < TASKS_TO_INSPECT:
                with contextlib.suppress(NotFoundError):  # it was pruned
                    stored = store.trace(task.trace_id)
                    arm.used = settings_used(candidate, [Trace(stored.spans, stored.prices)], arm.used)
                    arm.tasks += 1
        unseen = [name for name in changed if not set(self.canary.used.get(name, ())) - {UNKNOWN}]
        return SettingsFinding(
            is_pending=not self.canary.tasks,
            is_final=self.canary.tasks >= TASKS_TO_INSPECT and self.control.tasks > 0,
            ignored=ignored_setting(candidate, self.canary.used, baseline, self.control.used),
            doubt=f"Its traces do not record which {' and '.join(unseen)} the calls had." if unseen else None,
        )
