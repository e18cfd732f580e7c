"""`checkrein memory`: list and delete what agents remember about users."""

from typing import Annotated, Literal

import typer

from .output import JsonFlag, note, print_json, show, show_table

app = typer.Typer(help="List and delete what agents remember about users.", no_args_is_help=True, rich_markup_mode=None)

User = Annotated[str | None, typer.Option(metavar="ID", help="Only this user's memories.")]
Kind = Annotated[Literal["note", "fact", "lesson"] | None, typer.Option(help="Only memories of this kind.")]


@app.command("list")
def list_memories(
    user: User = None,
    kind: Kind = None,
    limit: Annotated[int, typer.Option(min=1, max=1_000_000, help="List at most this many.")] = 1000,
    json: JsonFlag = False,
) -> None:
    """List memories, the newest first."""
    from ..core.backend import use
    from ..core.times import format_timestamp, parse_time_zone
    from ..harness.memory.store import MemoryStore

    found = use(MemoryStore).newest(user, kind, limit + 1)
    if len(found) > limit:
        note(f"Showing the newest {limit:,}. Raise --limit for more.")
        found.pop()
    if json:
        print_json([{"id": each.id, "user": each.user} | vars(each.memory) for each in found])
    elif found:
        utc = parse_time_zone("UTC")
        rows = (
            [e.id, e.user, e.memory.kind, format_timestamp(e.memory.time_ns, utc)[:10], e.memory.text] for e in found
        )
        show_table(["id", "user", "kind", "saved", "text"], rows)
    elif user is None and kind is None:
        show("There are no memories yet. To turn memory on, set `memory: true` in a prompt file.")
    else:
        show("No memory matches.")


@app.command()
def forget(
    ids: Annotated[
        list[str] | None, typer.Argument(metavar="[ID]...", help="Memory ids, from `checkrein memory list`.")
    ] = None,
    user: User = None,
    kind: Kind = None,
    json: JsonFlag = False,
) -> None:
    """Permanently delete memories, by id or by user. Their traces are kept; `checkrein prune --user` deletes both."""
    from ..core.backend import use
    from ..core.display import plural
    from ..harness.memory.store import MemoryStore

    count = use(MemoryStore).forget(ids or [], user, kind)
    if json:
        print_json({"forgotten": count})
    else:
        show(f"Forgot {plural(count, 'memory', 'memories')}." if count else "No memory matches.")
