"""The section of the Problem page that guides a visitor through fixing a problem.

It has four steps: find the deciding step, make a dataset, propose a better prompt, and try that prompt in a canary.
"""

import shlex
from functools import partial

import streamlit as st

from ...core.backend import use
from ...core.display import plural, shorten
from ...core.errors import CheckreinError
from ...core.workspace import current_workspace
from ...evals.runs.run_log import RunLog
from ...problems import Problem, ProblemReport
from ...problems.deciding_step import DecidingStep, DecidingSteps, caveats, conclusion, findings
from ...tracing.queries.records import TraceSummary
from ...tracing.store import load_trace
from ...versions.registry import PRODUCTION, PromptRegistry
from .. import view
from ..actions import ActionResult, Fields, Form
from ..elements import heading, link, with_code
from ..markup import Html, show, tag
from ..period import ALL_TIME
from .dataset_files import DATASETS, add_cases

RESULTS_SHOWN = 3
MAX_CASES = 200  # as in `checkrein dataset`


def draw_steps(
    problem: Problem, report: ProblemReport, trace_ids: list[str], examples: list[TraceSummary], tasks: view.Parts
) -> None:
    """Draw the four steps to fix `problem`, each with the command to run.

    `trace_ids` are the ids of the problem's tasks, oldest first, and `tasks` holds the URL parameters that select those
    tasks. The commands' arguments are filled in from `examples`, the latest few of those tasks.
    """
    example = next((task for task in examples if report.bad and report.bad.name in task.scores), examples[0])
    target, dataset = _target(example), f"{DATASETS}/problem-{problem.id}.jsonl"
    _draw_deciding_step(trace_ids, example, target)
    _draw_dataset(problem, trace_ids, dataset, tasks)

    prompt = _prompt(example)
    show(heading("3. Propose a better prompt", "First add cases that pass, so that the verdict also sees any harm."))
    _draw_commands(["improve", target, *_option("prompt", prompt), "--dataset", dataset, "--scorer", "SCORER"])

    show(heading("4. Try the fix in a canary", "Register the draft as a new version, and give it a share of users."))
    name = prompt.partition("@")[0]
    _draw_commands(["prompts", "add", "DRAFT_FILE"], ["rollout", "start", f"{name}@NEW_VERSION", "--canary", "5,25,50"])
    hint = "Replace the words in capitals. A `TARGET` is your agent, as `app.py:agent`. A `SCORER` grades an answer."
    show(tag("div.muted", with_code(hint)))


def _draw_deciding_step(trace_ids: list[str], example: TraceSummary, target: str) -> None:
    results = use(DecidingSteps).results(trace_ids)
    remark = (
        "The command below forks one task at several steps, and its result appears here. Its model calls are billed."
    )
    if len(results) > RESULTS_SHOWN:
        remark += f" These are the latest {RESULTS_SHOWN} of {len(results):,} results."
    show(heading("1. Find the deciding step", remark), map(_result_card, results[:RESULTS_SHOWN]))
    tried = {result.trace_id for result in results}
    untried = next((each for each in (example.trace_id, *reversed(trace_ids)) if each not in tried), example.trace_id)
    _draw_commands(["why", untried, *_option("target", target), "--scorer", "SCORER", "--max-cost", "1"])


def _result_card(result: DecidingStep) -> Html:
    steps = load_trace(result.trace_id).steps if result.step else []
    name = next((shorten(span.name, 60) for span in steps if span.step == result.step), None)
    links = [
        link(f"Open step {result.step}: {name}", view.to("replay", id=result.trace_id, step=result.step), "chip")
        if name
        else link("Open the trace", view.to("trace", id=result.trace_id), "chip"),
        result.passing_fork
        and link(
            "Diff with a fork that passed", view.to("diff", id=result.trace_id, other=result.passing_fork), "chip"
        ),
    ]
    evidence = [tag("div", line) for line in (*findings(result), *caveats(result))]
    byline = tag("div.byline", tag("b", conclusion(result)), tag("span.muted.data", result.trace_id))
    return tag("div.card", byline, evidence, tag("div.chips.spaced", links))


def _draw_dataset(problem: Problem, trace_ids: list[str], path: str, tasks: view.Parts) -> None:
    which = f"the latest {MAX_CASES} tasks" if len(trace_ids) > MAX_CASES else "these tasks"
    show(heading("2. Make a dataset", f"The inputs of {which} become cases, in the project's {DATASETS}/ folder."))
    form = Form(f"problem-dataset-{problem.id}")
    with st.form(form.key, border=False):
        box, button, _ = st.columns([4, 2, 4], vertical_alignment="bottom")
        box.text_input("Dataset, new or existing", path.rpartition("/")[2], key=form.field("name"))
        button.form_submit_button("Add to dataset", **form.button("add", partial(_add, trace_ids[-MAX_CASES:])))
    if not view.get("q") and not view.get("failure"):  # the command has neither filter
        show(tag("div.muted", "Or write the file on your own machine:"))
        _draw_commands(["dataset", path, "--problem", problem.id, *_filter_options(tasks)])


def _add(trace_ids: list[str], fields: Fields) -> ActionResult:
    cases, path = add_cases(fields["name"], trace_ids)
    if not cases.added and not cases.present:
        raise CheckreinError("These tasks have no recorded input, so they cannot be cases.")
    message = f"Added {plural(len(cases.added), 'case')} to {path}."
    message += f" It already had {len(cases.present):,} of these tasks." * bool(cases.present)
    message += f" Left out {len(cases.without_input):,} with no recorded input." * bool(cases.without_input)
    return ActionResult(message)


def _filter_options(tasks: view.Parts) -> list[str]:
    """Convert the filters in the current URL to command-line options, such as `--since 24h`.

    A filter that is given in `tasks` is used instead of the URL's filter of the same name.
    """
    options = []
    for name in ("since", "until", "where", "run", "status", "score"):
        given = tasks.get(name) or view.get_all(name)
        for value in given if isinstance(given, list) else [str(given)]:
            options += _option(name, value) if (name, value) != ("since", ALL_TIME) else []
    return options + ([] if view.zone().key == "UTC" else ["--tz", view.zone().key])


def _target(task: TraceSummary) -> str:
    """Return the target that ran `task`, such as `app.py:agent`, for use in a command.

    It is looked up in the task's evaluation run, and then in checkrein.toml. If neither names it, return "TARGET".
    """
    runs = use(RunLog).runs() if task.run else []
    recipe = next((run.info.recipe for run in runs if run.info.name == task.run), None)
    return (recipe and recipe.target) or current_workspace().settings.targets.get(task.agent or "") or "TARGET"


def _prompt(task: TraceSummary) -> str:
    """Return the `name@version` of the prompt that `checkrein improve` should start from, to fix `task`.

    For a task of an evaluation run, that is the version that the task used. For any other task, it is the prompt's
    production version if there is one, because the task may have used a canary's candidate.
    """
    if not task.version:
        return "NAME@VERSION"
    name = task.version.partition("@")[0]
    registered = [] if task.run else use(PromptRegistry).versions()
    live = (each.prompt.ref for each in registered if each.prompt.name == name and PRODUCTION in each.labels)
    return next(live, task.version)


def _option(name: str, value: str) -> list[str]:
    return [f"--{name}={value}"] if value.startswith("-") else [f"--{name}", value]


def _draw_commands(*commands: list[str]) -> None:
    st.code("\n".join(shlex.join(["checkrein", *words]) for words in commands), "sh", wrap_lines=True)
