"""`checkrein keys`: API keys for `serve`."""

from enum import StrEnum
from typing import Annotated, cast, get_args

import typer

from ..core.access import KeyScope
from .output import JsonFlag, note, print_json, show, show_table

app = typer.Typer(help="Make, list and revoke the server's API keys.", no_args_is_help=True, rich_markup_mode=None)

ScopeName = StrEnum("ScopeName", get_args(KeyScope))  # type: ignore[misc]  # Typer takes no list of literals
_SCOPE_HELP = (
    "ingest (the default) is what an agent needs, memory adds users' memories and the cache, read is for looking, "
    "run gives tasks to hosted agents, approve answers their waiting calls, a worker needs work and ingest, "
    "and admin does all. May be repeated."
)


@app.command()
def create(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="Who or what will hold it.")] = None,
    scope: Annotated[list[ScopeName] | None, typer.Option(help=_SCOPE_HELP)] = None,
    as_json: JsonFlag = False,
) -> None:
    """Make a key. Its secret is printed once, and only a hash is stored."""
    from ..core.backend import use
    from ..core.keys import Keys
    from ..core.workspace import KEY_VARIABLE

    key, secret = use(Keys).create(name, cast(list[KeyScope], list(map(str, scope))) if scope else ["ingest"])
    if as_json:
        print_json(vars(key) | {"key": secret})
    else:
        print(secret)
        note(f"Made {key.name} ({', '.join(key.scopes)}). Put it in {KEY_VARIABLE} now: it is not shown again.")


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
        show_table(["id", "name", "scopes", "made (UTC)", "revoked"], rows)
    else:
        show("There are no keys. Make one with `checkrein keys create NAME --scope ingest`.")


@app.command()
def revoke(
    key: Annotated[str, typer.Argument(metavar="KEY", help="Its id or name.")], as_json: JsonFlag = False
) -> None:
    """Revoke a key. A running server refuses it from its next request."""
    from ..core.backend import use
    from ..core.keys import Keys

    revoked = use(Keys).revoke(key)
    if as_json:
        print_json(revoked)
    else:
        show(f"Revoked {revoked.name} ({revoked.id}).")
