"""`checkrein keys`: manage the API keys that `serve` accepts."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, cast, get_args

import typer

from ..core.access import KeyScope
from ..core.errors import CheckreinError
from .output import JsonFlag, note, print_json, show, show_table
from .projects import ProjectOption, choose_project

if TYPE_CHECKING:
    from ..core.keys import Keys

app = typer.Typer(help="Create, list and revoke the server's API keys.", no_args_is_help=True, rich_markup_mode=None)

ScopeName = StrEnum("ScopeName", get_args(KeyScope))  # type: ignore[misc]  # Typer rejects a list of Literal
_SCOPE_HELP = (
    "What the key may do. ingest (the default): all that an agent needs. memory: use memories and the cache. read: "
    "view data. run: submit tasks to hosted agents. approve: answer their pending calls. work: run a worker, "
    "together with ingest. admin: everything in the key's project. May be repeated."
)
_ServerWide = Annotated[
    bool,
    typer.Option(
        "--server-wide",
        help="Use the server-wide keys, which manage all projects. This works only on the server's host.",
    ),
]


@app.command()
def create(
    ctx: typer.Context,
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="The person or service that will use the key.")
    ] = None,
    scope: Annotated[list[ScopeName] | None, typer.Option(help=_SCOPE_HELP)] = None,
    project: ProjectOption = None,
    server_wide: _ServerWide = False,
    as_json: JsonFlag = False,
) -> None:
    """Create an API key. The secret is printed once, and only its hash is stored."""
    from ..core.access import DEFAULT_PROJECT
    from ..core.workspace import KEY_VARIABLE

    if server_wide and scope:
        raise CheckreinError("A server-wide key may do everything, so it has no scopes. Leave out --scope.")
    keys = _keys(ctx, project, server_wide)
    scopes = cast(list[KeyScope], list(map(str, scope or ())) or ["admin" if server_wide else "ingest"])
    owner = None if server_wide else keys.caller().project
    key, secret = keys.create(name, scopes)
    if as_json:
        print_json(vars(key) | {"project": owner, "key": secret})
    else:
        print(secret)
        rights = "server-wide" if server_wide else ", ".join(key.scopes)
        place = "" if owner in (None, DEFAULT_PROJECT) else f" in the project {owner}"
        note(f"Created {key.name} ({rights}){place}. Save it in {KEY_VARIABLE} now: it is not shown again.")


@app.command("list")
def list_keys(
    ctx: typer.Context, project: ProjectOption = None, server_wide: _ServerWide = False, as_json: JsonFlag = False
) -> None:
    """List a project's keys, without their secrets."""
    from ..core.times import format_timestamp, parse_time_zone

    keys, utc = _keys(ctx, project, server_wide).issued(), parse_time_zone("UTC")
    if as_json:
        print_json(keys)
    elif keys:
        times = [
            [format_timestamp(time_ns, utc) if time_ns else "" for time_ns in (k.created_ns, k.revoked_ns)]
            for k in keys
        ]
        rows = [[key.id, key.name, ", ".join(key.scopes), *when] for key, when in zip(keys, times, strict=True)]
        show_table(["id", "name", "scopes", "created (UTC)", "revoked"], rows)
    else:
        options = "--server-wide" if server_wide else "--scope ingest" + (f" --project {project}" if project else "")
        show(f"There are no keys. Create one with `checkrein keys create NAME {options}`.")


@app.command()
def revoke(
    ctx: typer.Context,
    key: Annotated[str, typer.Argument(metavar="KEY", help="The key's id or name.")],
    project: ProjectOption = None,
    server_wide: _ServerWide = False,
    as_json: JsonFlag = False,
) -> None:
    """Revoke a key. A running server rejects it immediately."""
    revoked = _keys(ctx, project, server_wide).revoke(key)
    if as_json:
        print_json(revoked)
    else:
        show(f"Revoked {revoked.name} ({revoked.id}).")


def _keys(ctx: typer.Context, project: str | None, server_wide: bool) -> "Keys":
    """Return the `Keys` service that the options select: the one for a project's keys, or for the server-wide keys."""
    from ..core.backend import current_backend, use
    from ..core.keys import Keys
    from ..core.projects import server_wide_keys

    if not server_wide:
        choose_project(ctx, project)
        return use(Keys)
    if project is not None or ctx.find_root().params.get("project"):
        raise CheckreinError("A server-wide key belongs to no project. Give either --server-wide or --project.")
    current_backend().require_workspace("checkrein keys --server-wide")
    return server_wide_keys()
