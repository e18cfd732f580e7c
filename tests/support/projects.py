"""Projects on a test's server, made as its host's commands make them."""

import copy
import os
from contextlib import contextmanager
from unittest import mock

from checkrein.core.backend import use
from checkrein.core.keys import Keys
from checkrein.core.projects import server_wide_keys
from checkrein.core.workspace import project_workspace
from checkrein.server import Projects
from support.server import SCOPES


@contextmanager
def on_host(server, project=""):
    """Act as a process on the server's host."""
    variables = {"CHECKREIN_HOME": str(server.workspace.home), "CHECKREIN_URL": "", "CHECKREIN_PROJECT": project}
    with mock.patch.dict(os.environ, variables):
        yield


def create_server_wide_key(server):
    with on_host(server):
        return server_wide_keys().create(None, ["admin"])[1]


def create_project(server, name):
    """Create a project. Return a copy of the running `server` that has the project's workspace and keys."""
    with on_host(server):
        use(Projects).create(name)
        seen = copy.copy(server)
        seen.workspace = project_workspace(name)
    seen.keys = {scope: Keys(seen.workspace).create(scope, [scope])[1] for scope in SCOPES}
    return seen
