"""The service that stores runs and their trials in the catalog."""

import difflib
import itertools
import json
import sqlite3
from dataclasses import dataclass, replace

from pydantic import TypeAdapter

from ...core.backend import use
from ...core.errors import CheckreinError, NotFoundError
from ...core.jsontext import to_json
from ...core.service import Service, operation
from ...tracing.privacy.filters import PrivacyFilter, workspace_filter
from ...tracing.queries.records import ScoreBound
from .trial import NOT_RUN, RunInfo, Trial

_INFO = TypeAdapter(RunInfo)


@dataclass(frozen=True)
class RunListing:
    """A run's information, with its numbers of cases and trials."""

    info: RunInfo
    cases: int
    trials: int


@dataclass(frozen=True)
class RunExcerpt:
    """A run's information, with only the trials of the cases that were requested from `RunLog.case_results`."""

    info: RunInfo
    trials: list[Trial]


class RunLog(Service):
    """The runs of a workspace."""

    @operation("ingest", also="read")
    def create(self, info: RunInfo) -> None:
        """Create a run with no trials. Raise `CheckreinError` if its name is empty or in use."""
        if not info.name.strip():
            raise CheckreinError("A run's name cannot be empty. Give one with --run.")
        with self.catalog.write() as db:
            if info.name in (names := _names(db)):
                raise CheckreinError(
                    f"A run named {info.name!r} exists already. Choose another name, such as "
                    f"{_free_name(info.name, names)!r}, or remove it with `checkrein runs NAME --delete`."
                )
            db.execute("INSERT INTO runs VALUES (?, ?, ?)", (info.name, info.created_ns, to_json(info)))

    @operation("read")
    def free_name(self, wanted: str) -> str:
        """Return `wanted` if no run has that name, else the first unused one of `wanted-2`, `wanted-3` and so on."""
        with self.catalog.read() as db:
            return _free_name(wanted, _names(db))

    @operation("ingest", also="read")
    def update(self, info: RunInfo) -> None:
        """Replace a run's information, for example when its scorers turn out to give more scores."""
        with self.catalog.write() as db:
            _info(db, info.name)
            db.execute("UPDATE runs SET info = ? WHERE name = ?", (to_json(info), info.name))

    @operation("ingest", also="read", split_argument="trials")
    def add(self, name: str, trials: list[Trial]) -> None:
        """Store trials, after applying the privacy rules. A trial replaces any with the same case and number."""
        privacy = workspace_filter(self.workspace)
        rows = [(name, trial.case, trial.trial, to_json(_redacted(trial, privacy))) for trial in trials]
        with self.catalog.write() as db:
            _info(db, name)
            db.executemany(
                "INSERT INTO trials VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE SET content = excluded.content", rows
            )

    @operation("read")
    def runs(self) -> list[RunListing]:
        """List every run, newest first."""
        with self.catalog.read() as db:
            rows = db.execute(
                "SELECT info, count(DISTINCT case_id), count(case_id) FROM runs LEFT JOIN trials ON run = name "
                "GROUP BY name ORDER BY created_ns DESC, name"
            ).fetchall()
        return [RunListing(_INFO.validate_json(info), cases, trials) for info, cases, trials in rows]

    @operation("read")
    def load(self, name: str) -> tuple[RunInfo, list[Trial]]:
        """Return a run as it was stored. `load_run` also computes its costs from its traces."""
        with self.catalog.read() as db:
            info = _info(db, name)
            rows = db.execute("SELECT content FROM trials WHERE run = ? ORDER BY rowid", (name,)).fetchall()
        return info, [Trial(**json.loads(content)) for (content,) in rows]

    @operation("read")
    def case_results(self, dataset: str, hashes: dict[str, str], limit: int | None = None) -> list[RunExcerpt]:
        """Return the stored trials of the cases in `hashes`, grouped by run, with the newest run first.

        `hashes` maps each case's id to its `Case.hash`. Runs with no matching trial are left out, and at most `limit`
        runs are returned.

        A trial matches if its case has the same id and the same hash. In a run on the dataset named `dataset`, the same
        id is enough, so trials from before the case was edited match too. In other runs the id is not enough, because
        unrelated datasets may use the same ids.
        """
        query = (
            "SELECT content FROM trials WHERE run = ? AND case_id IN (SELECT value FROM json_each(?)) ORDER BY trial"
        )
        ids, found = to_json(list(hashes)), list[RunExcerpt]()
        with self.catalog.read() as db:
            runs = "SELECT name, json_extract(info, '$.dataset') FROM runs ORDER BY created_ns DESC, name"
            for name, used in db.execute(runs).fetchall():
                trials = [Trial(**json.loads(content)) for (content,) in db.execute(query, (name, ids))]
                if trials := [trial for trial in trials if used == dataset or trial.case_hash == hashes[trial.case]]:
                    found.append(RunExcerpt(_info(db, name), trials))
                if len(found) == limit:
                    break
        return found

    @operation("read")
    def finished_cases(self, name: str) -> dict[str, str | None]:
        """Return the cases that have a result in the run `name`, as a dict from each case's id to its `Case.hash`.

        A hash is None if the run did not record it.
        """
        query = (
            "SELECT case_id, json_extract(content, '$.case_hash') FROM trials "
            "WHERE run = ? AND json_extract(content, '$.outcome') IS NOT 'missing'"
        )
        with self.catalog.read() as db:
            return {row[0]: row[1] for row in db.execute(query, (name,))}

    @operation()
    def delete(self, name: str) -> None:
        """Delete a run and its trials. Its traces are kept."""
        with self.catalog.write() as db:
            _info(db, name)
            db.execute("DELETE FROM runs WHERE name = ?", (name,))


def _redacted(trial: Trial, privacy: PrivacyFilter) -> Trial:
    return replace(
        trial,
        input=privacy.content(trial.input),
        expected=privacy.content(trial.expected),
        output=privacy.content(trial.output),
        error=trial.error if trial.error == NOT_RUN else privacy.content(trial.error),
        reasons=privacy.content(trial.reasons) or {},
        turns=privacy.content(trial.turns) or [],
        variables=privacy.content(trial.variables) or {},
        goal=privacy.content(trial.goal),
        assertions=privacy.content(trial.assertions) or [],
        user=privacy.identity(trial.user),
        metadata=privacy.value(trial.metadata),
    )


def success_threshold(run: str | None) -> ScoreBound | None:
    """Return the condition that a task of the run named `run` must meet to count as a success.

    The condition is that the task's primary score has the highest possible value. Return None if there is no such run,
    or if the run has no scores.
    """
    info = next((listing.info for listing in use(RunLog).runs() if listing.info.name == run), None) if run else None
    if info is None or not info.scores:
        return None
    return ScoreBound(info.scores[0], ">=", info.ranges.get(info.scores[0], (0, 1))[1])


def _names(db: sqlite3.Connection) -> list[str]:
    return [name for (name,) in db.execute("SELECT name FROM runs ORDER BY created_ns DESC")]


def _free_name(wanted: str, used: list[str]) -> str:
    options = itertools.chain([wanted], (f"{wanted}-{number}" for number in itertools.count(2)))
    return next(name for name in options if name not in used)


def _info(db: sqlite3.Connection, name: str) -> RunInfo:
    """Return a run's information, or raise `NotFoundError` with suggestions for its name."""
    if row := db.execute("SELECT info FROM runs WHERE name = ?", (name,)).fetchone():
        return _INFO.validate_json(row["info"])
    names = _names(db)
    if not names:
        advice = "This workspace has no runs yet: make one with `checkrein eval` or `checkrein import`."
    elif near := difflib.get_close_matches(name, names):
        advice = f"Did you mean {' or '.join(map(repr, near))}?"
    else:
        advice = f"The latest: {', '.join(map(repr, names[:5]))}. `checkrein runs` lists them all."
    raise NotFoundError(f"There is no run named {name!r}. {advice}")
