"""`checkrein keys`: manage the API keys that `serve` accepts."""

from enum import StrEnum
from typing import Annotated, cast, get_args

import typer

from ..core.access import KeyScope
from .output import JsonFlag, note, print_json, show, show_table

app = typer.Typer(help="Create, list and revoke the server's API keys.", no_args_is_help=True, rich_markup_mode=None)

ScopeName = StrEnum("ScopeName", get_args(KeyScope))  # type: ignore[misc]  # Typer rejects a list of Literal
_SCOPE_HELP = (
    "What the key may do. ingest (the default): all that an agent needs. memory: use memories and the cache. read: "
    "view data. run: submit tasks to hosted agents. approve: answer their pending calls. work: run a worker, "
    "together with ingest. admin: everything. May be repeated."
)


@app.command()
def create(
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="The person or service that will use the key.")
    ] = None,
    scope: Annotated[list[ScopeName] | None, typer.Option(help=_SCOPE_HELP)] = None,
    as_json: JsonFlag = False,
) -> None:
    """Create an API key. The secret is printed once, and only its hash is stored."""
    from ..core.backend import use
    from ..core.keys import Keys
    from ..core.workspace import KEY_VARIABLE

    key, secret = use(Keys).create(name, cast(list[KeyScope], list(map(str, scope))) if scope else ["ingest"])
    if as_json:
        print_json(vars(key) | {"key": secret})
    else:
        print(secret)
        note(f"Created {key.name} ({', '.join(key.scopes)}). Save it in {KEY_VARIABLE} now: it is not shown again.")


@app.command("list")
def list_keys(as_json: JsonFlag = False) -> None:
    """List the keys, without their secrets."""
    from ..core.backend import use
    from ..core.keys import Keys
    from ..core.times import format_timestamp, parse_time_zone

    keys, utc = use(Keys).issued(), parse_time_zone("UTC")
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
        show("There are no keys. Create one with `checkrein keys create NAME --scope ingest`.")


@app.command()
def revoke(
    key: Annotated[str, typer.Argument(metavar="KEY", help="The key's id or name.")], as_json: JsonFlag = False
) -> None:
    """Revoke a key. A running server rejects it immediately."""
    from ..core.backend import use
    from ..core.keys import Keys

    revoked = use(Keys).revoke(key)
    if as_json:
        print_json(revoked)
    else:
        show(f"Revoked {revoked.name} ({revoked.id}).")
