"""Records which release of the application this process runs, in the OpenTelemetry resource of its spans.

All of a process's spans share one resource, which is encoded once for each batch. So recording the release there does
not make each span larger.
"""

import os
import sys
from pathlib import Path

from opentelemetry import trace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Span

from ...core.commit import current_commit
from .. import names
from ..dialects.facts import read_release
from ..dialects.tables import RELEASES

RELEASE_VARIABLE = "CHECKREIN_RELEASE"


class ReleaseMarker:
    """Adds this process's release to an OpenTelemetry resource.

    The git commit is read only once, because a later `git checkout` or `chdir` does not change the running code.
    """

    def __init__(self) -> None:
        self._commit = _commit_of_script() or current_commit()
        self._last: tuple[Resource, str, Resource] | None = None

    def mark(self, resource: Resource) -> Resource:
        """Return a copy of `resource` that names this process's release.

        The environment variable CHECKREIN_RELEASE wins if it is set. Otherwise the git commit is added, unless
        `resource` already names a release.
        """
        named, last = os.environ.get(RELEASE_VARIABLE, ""), self._last
        if last is None or last[0] is not resource or last[1] != named:
            last = self._last = resource, named, resource.merge(Resource(self._attributes(resource, named.strip())))
        return last[2]

    def _attributes(self, resource: Resource, named: str) -> dict[str, str]:
        if named:
            return {names.RELEASE: named}
        return {names.COMMIT: self._commit} if self._commit and not read_release(resource.attributes) else {}


def remove_release(span: trace.Span) -> None:
    """Remove this process's release from an open span, for a span that records work done by another service."""
    if isinstance(span, Span):
        kept = {key: value for key, value in span.resource.attributes.items() if key not in RELEASES}
        span._resource = Resource(kept, span.resource.schema_url)


def _commit_of_script() -> str | None:
    """Return the git commit of the folder that holds the script that Python was started with.

    Return None if there is no such script, or if it is an installed program such as uvicorn.
    """
    main = sys.modules.get("__main__")
    script = getattr(main, "__file__", None)
    if not script or getattr(main, "__spec__", None) or not Path(script).is_absolute():
        return None
    is_installed = Path(script).suffix != ".py" or any(map(Path(script).is_relative_to, (sys.prefix, sys.base_prefix)))
    return None if is_installed else current_commit(Path(script).parent)
