"""People who signed in through OpenID Connect, and the roles that the `[sign_in]` settings give them."""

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
    """A person who has signed in, as the OpenID provider describes them.

    Attributes:
        address: The verified email address, as `normal_address` returns it. The person's decisions are recorded under
            this address and not under their display name, which people can usually change themselves.
        id_claims: The claims of the ID token with which the person signed in.
        refresh_token: The token with which the dashboard later asks the provider whether the person may still sign in.
            It is "" if the provider gave none.
    """

    address: str
    groups: frozenset[str]
    id_claims: Mapping[str, Any] = field(repr=False)
    refresh_token: str = field(repr=False)

    def scopes_by_project(self) -> dict[str, list[KeyScope]]:
        """Return the scopes that this person's roles give them, by project, according to the current settings.

        The default project comes first. Projects that do not exist are left out. Raise AccessError if the person has
        roles, but only in projects that do not exist.
        """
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
        """Return the `Caller` with which this person acts in `project`. Raise AccessError if they have no role there.

        If `project` is empty, use the first project in which they have a role.
        """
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
    """Return an email address with its ASCII letters in lower case, so that addresses can be compared.

    `str.lower` is not used, because it turns some other characters into ASCII letters. For example, the Kelvin sign
    becomes "k". One person's address could then match another's.
    """
    return address.translate(_ASCII_LOWER)


def sign_in_settings() -> SignInSettings:
    """Return the current `[sign_in]` section of the server's own settings.

    The settings of the server's other projects are not read, so they cannot give anyone a role.
    """
    try:
        return host_workspace().settings.sign_in
    except CheckreinError as error:  # the visitor may be a stranger, who must not see the settings
        logging.getLogger(__name__).error(str(error))
        raise AccessError("The server's settings have an error. Run any checkrein command there to see it.") from error
