"""People who signed in through OpenID Connect, and the roles that `[sign_in]` gives them."""

import logging
import string
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ..core.access import DEFAULT_PROJECT, Caller, KeyScope
from ..core.errors import AccessError, CheckreinError
from ..core.projects import project_names
from ..core.settings import Role, SignInSettings
from ..core.workspace import host_workspace

_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)


@dataclass(frozen=True)
class Person:
    """What the OpenID provider says about someone.

    Attributes:
        address: The verified email address, from `normal_address`. Decisions are recorded under it, because people can
            usually change their own display name.
        id_claims: The claims of the ID token with which the person signed in.
        refresh_token: The token with which to ask the provider again, or "" if the provider gave none.
    """

    address: str
    groups: frozenset[str]
    id_claims: Mapping[str, Any] = field(repr=False)
    refresh_token: str = field(repr=False)

    def scopes_by_project(self) -> dict[str, list[KeyScope]]:
        """Return what the current roles allow in each project. The default project comes first."""
        roles = [role for role in sign_in_settings().roles.values() if self._has(role)]
        projects = sorted({role.project for role in roles}, key=lambda name: (name != DEFAULT_PROJECT, name))
        existing = project_names() if set(projects) - {DEFAULT_PROJECT} else projects
        if projects and not set(projects) & set(existing):
            raise AccessError(f"The role of {self.address} is for the project {projects[0]}, which does not exist.")
        return {
            project: sorted({"read", *(scope for role in roles if role.project == project for scope in role.scopes)})
            for project in projects
            if project in existing
        }

    def caller(self, project: str) -> Caller:
        """Return this person as a caller in `project`, or else in their first project. Raise if they have no role."""
        allowed = self.scopes_by_project()
        project = project or next(iter(allowed), "")
        if project not in allowed:
            where = f"in the project {project}" if project else "here"
            raise AccessError(f"{self.address} has no role {where}. Ask the server's administrator for one.")
        return Caller(self.address, allowed[project], has_key=True, project=project)

    def _has(self, role: Role) -> bool:
        names = {self.address, f"*@{self.address.rpartition('@')[2]}"}
        return not (names.isdisjoint(map(normal_address, role.addresses)) and self.groups.isdisjoint(role.groups))


def normal_address(address: str) -> str:
    """Put ASCII letters in lower case. `str.lower` would also turn other characters, such as the Kelvin sign, into
    ASCII letters.
    """
    return address.translate(_ASCII_LOWER)


def sign_in_settings() -> SignInSettings:
    """Return the server's current `[sign_in]`. A project's own settings can give no role."""
    try:
        return host_workspace().settings.sign_in
    except CheckreinError as error:  # the visitor may be a stranger, who must not see the settings
        logging.getLogger(__name__).error(str(error))
        raise AccessError("The server's settings have an error. Any checkrein command there shows it.") from error
