"""Keeping the store quick and small."""

from .output import JsonFlag, print_json, show


def compact(as_json: JsonFlag = False) -> None:
    """Settle fresh spans into few sorted files now. This also happens by itself."""
    from ..core.backend import use
    from ..core.display import plural
    from ..core.terminal import progress
    from ..tracing.store import Store

    store, done = use(Store), 0
    waiting = store.fresh_spans()
    with progress("Compacting spans", waiting) as advance:
        while settled := store.compact(one_step=True):
            for _ in range(min(settled, waiting - done)):
                advance()
            done += settled
            if done >= waiting:  # agents may go on adding spans for ever
                break
    if as_json:
        print_json({"spans": done})
    else:
        show(f"Compacted {plural(done, 'span')}." if done else "There is nothing to compact.")
