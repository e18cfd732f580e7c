"""The pytest fixture `checkrein_replay`, which turns a saved trace into a regression test."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest


@pytest.fixture
def checkrein_replay(tmp_path: Path) -> Callable[..., Any]:
    """Return a function that replays a saved trace offline, and fails the test if the replay diverges.

    Call it as `checkrein_replay(source, target, **options)`, with the arguments of `checkrein.harness.replay`. It
    returns the `Replay`. With `lenient=True`, a divergence does not fail the test.

    Args:
        tmp_path: pytest's temporary folder, which holds the workspace for the replay's own trace.

    Returns:
        The replay function.
    """

    def run(source: str | Path, target: Any, **options: Any) -> Any:
        __tracebackhide__ = True
        from ..harness.replays.recording import load_source
        from ..harness.replays.runner import replay
        from ..tracing import names
        from ..tracing.sdk.observation import process_purpose
        from ..versions import resolve

        loaded = load_source(source)
        if options.get("prompt"):
            options["prompt"] = resolve(options["prompt"])
        with pytest.MonkeyPatch.context() as patch:  # keep test traces out of the user's workspace
            patch.delenv("CHECKREIN_URL", raising=False)
            patch.delenv("CHECKREIN_PROJECT", raising=False)
            patch.setenv("CHECKREIN_HOME", str(tmp_path / "checkrein"))
            with process_purpose(names.REPLAY):
                done = replay(loaded, target, **options)
        if done.diverged_at is not None and not options.get("lenient"):
            pytest.fail("\n".join([f"{source} diverged.", *map(str, done.differences), *done.notes]), pytrace=False)
        return done

    return run
