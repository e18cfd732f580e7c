"""The fixture `checkrein_replay`, which makes a saved trace a regression test."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest


@pytest.fixture
def checkrein_replay(tmp_path: Path) -> Callable[..., Any]:
    """`checkrein_replay(FILE, target, **options)` replays a saved trace offline, and fails where it diverges."""

    def run(source: str | Path, target: Any, **options: Any) -> Any:
        __tracebackhide__ = True
        from ..harness.replays.recording import load_source
        from ..harness.replays.runner import replay
        from ..versions import resolve

        loaded = load_source(source)
        if options.get("prompt"):
            options["prompt"] = resolve(options["prompt"])
        with pytest.MonkeyPatch.context() as patch:  # a test's traces stay out of the user's workspace
            patch.delenv("CHECKREIN_URL", raising=False)
            patch.setenv("CHECKREIN_HOME", str(tmp_path / "checkrein"))
            done = replay(loaded, target, **options)
        if done.diverged_at is not None and not options.get("lenient"):
            pytest.fail("\n".join([f"{source} diverged.", *map(str, done.differences)]), pytrace=False)
        return done

    return run
