"""The service that stores the random samples that people label, and their labels.

The text to label is not copied: it stays in the runs and traces.
"""

import json
import sqlite3
from dataclasses import dataclass, field
from typing import Literal

from pydantic import TypeAdapter

from ...core.access import actor
from ...core.errors import CheckreinError, ConflictError, NotFoundError
from ...core.jsontext import to_json
from ...core.service import Service, operation


@dataclass(frozen=True)
class LabelSample:
    """The definition of a random sample of a judge's verdicts, for people to label."""

    name: str
    kind: Literal["grades", "pairs", "live"]
    score: str  # for pairs, the rubric's name
    runs: list[str]
    scale: tuple[int, int]
    criteria: str | None  # the rubric's text, if it is still known
    seed: int
    created_ns: int
    since_ns: int = 0  # the start of the period, for live grades
    runs_created_ns: list[int] = field(default_factory=list)  # to detect a new run that reuses a name


@dataclass(frozen=True)
class SampleSlot:
    """One item of a sample for people to label: an answer or a pair of answers, with its label if it has one.

    For a pair, the label is 1 if the candidate's answer is better, -1 if the baseline's is, and 0 for a tie.
    """

    id: str
    version: str
    case: str
    trial: int
    flipped: bool  # for a pair: the candidate is shown first
    by_rule: bool  # graded without the judge, as for a failed task, so it needs no label
    label: float | None = None
    labelled_by: str | None = None  # the name of an API key or a login, if recorded


@dataclass(frozen=True)
class SampleListing:
    """A sample, with the number of its items that need a label and the number that have one."""

    review: LabelSample
    items: int
    labelled: int


_SAMPLE = TypeAdapter(LabelSample)


class SampleLog(Service):
    """A workspace's samples and their labels. The catalog's tables call a sample a "review"."""

    @operation("ingest", also="read")
    def create(self, review: LabelSample, slots: list[SampleSlot]) -> None:
        if not review.name.strip():
            raise CheckreinError("A sample's name cannot be empty. Give one, such as helpfulness-check.")
        with self.catalog.write() as db:
            if not db.execute("INSERT OR IGNORE INTO reviews VALUES (?, ?)", (review.name, to_json(review))).rowcount:
                raise CheckreinError(
                    f"A sample named {review.name!r} exists already. Choose another name, "
                    "or remove it and its labels with `checkrein judge samples NAME --delete`."
                )
            rows = [(review.name, slot.id, slot.by_rule, to_json(slot)) for slot in slots]
            db.executemany("INSERT INTO review_slots (review, id, by_rule, content) VALUES (?, ?, ?, ?)", rows)

    @operation("read")
    def load(self, name: str) -> tuple[LabelSample, list[SampleSlot]]:
        """Return the definition of the sample `name`, and its items.

        The items are in the order in which they were drawn, so the first n of them are also a random sample.
        """
        with self.catalog.read() as db:
            review = _load_sample(db, name)
            rows = db.execute("SELECT * FROM review_slots WHERE review = ? ORDER BY rowid", (name,))
            return review, [_slot(row) for row in rows]

    @operation("ingest", also="read")
    def label(self, name: str, labels: dict[str, float]) -> None:
        """Save `labels`, a dict from item id to label, in the sample `name`, and record the caller as their author.

        If another person gave any of these items a different label, raise `ConflictError` and save nothing.
        """
        with self.catalog.write() as db:
            others = db.execute("SELECT * FROM review_slots WHERE review = ? AND labelled_by <> ?", (name, actor()))
            if conflicts := [row for row in others if labels.get(row["id"], row["label"]) != row["label"]]:
                items = ", ".join(f"{row['id']} (by {row['labelled_by']})" for row in conflicts[:10])
                raise ConflictError(
                    f"Another person gave different labels, so nothing was saved: {items}. "
                    "Empty those cells to keep theirs, or change them on the dashboard's Label page."
                )
            _save(db, name, labels)

    @operation("ingest", also="read")
    def replace_label(self, name: str, slot_id: str, old: float | None, new: float) -> SampleSlot | None:
        """Change an item's label from `old` to `new`, and return None.

        If the stored label is no longer `old`, save nothing and return the item as it is now stored.
        """
        with self.catalog.write() as db:
            row = db.execute("SELECT * FROM review_slots WHERE review = ? AND id = ?", (name, slot_id)).fetchone()
            if row is None:
                raise NotFoundError(f"The sample {name!r} has no item {slot_id!r}.")
            if row["label"] != old:
                return _slot(row)
            _save(db, name, {slot_id: new})
        return None

    @operation("read")
    def reviews(self) -> list[SampleListing]:
        """List the samples, newest first."""
        with self.catalog.read() as db:
            rows = db.execute(
                "SELECT info, count(id), count(label) FROM reviews "
                "LEFT JOIN review_slots ON review = name AND NOT by_rule GROUP BY name ORDER BY reviews.rowid DESC"
            )
            return [SampleListing(_SAMPLE.validate_json(info), items, labelled) for info, items, labelled in rows]

    @operation()
    def delete(self, name: str) -> None:
        with self.catalog.write() as db:
            _load_sample(db, name)
            db.execute("DELETE FROM reviews WHERE name = ?", (name,))


def _save(db: sqlite3.Connection, name: str, labels: dict[str, float]) -> None:
    change = "UPDATE review_slots SET label = ?, labelled_by = ? WHERE review = ? AND id = ? AND label IS NOT ?"
    by = actor()
    db.executemany(change, [(label, by, name, slot, label) for slot, label in labels.items()])


def _slot(row: sqlite3.Row) -> SampleSlot:
    return SampleSlot(**json.loads(row["content"]) | {"label": row["label"], "labelled_by": row["labelled_by"]})


def _load_sample(db: sqlite3.Connection, name: str) -> LabelSample:
    if row := db.execute("SELECT info FROM reviews WHERE name = ?", (name,)).fetchone():
        return _SAMPLE.validate_json(row["info"])
    names = [repr(name) for (name,) in db.execute("SELECT name FROM reviews ORDER BY rowid DESC LIMIT 5")]
    advice = f"The latest: {', '.join(names)}." if names else "Draw one with `checkrein judge sample`."
    raise NotFoundError(f"There is no sample named {name!r}. {advice}")
