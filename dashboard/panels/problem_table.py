"""The table of problems, and the phrases that the pages about problems share."""

from ...core.display import count, plural
from ...problems import Problem, Trend
from ...problems.report import trend_text
from ...tracing.queries.records import ScoreBound
from .. import view
from ..elements import badge, cost_with_badges, link, table
from ..markup import Content, Html, tag
from ..problem_search import ProblemSearch

NO_SCORE = "none"  # the value of the URL parameter `bad` for a search without a score
SERIOUS_SHARE = 0.05


def problem_table(problems: list[Problem], found: ProblemSearch, scope: view.Parts, same_search: view.Parts) -> Html:
    """Return an HTML table of `problems`.

    `scope` holds the URL parameters that select the tasks that were searched. `same_search` holds the URL parameters to
    add to each problem's link, so that the problem's own page repeats the search and finds that problem again.
    """
    rows = []
    for problem in problems:
        title = link(problem.title, view.to("problem", **same_search, id=problem.id), "top")
        tasks = tasks_of(problem, found, scope)
        rows.append(
            [
                tag("div.title", title, state_badge(problem)),
                tag("span.nowrap", _spark(problem.trend), direction(problem.trend)),
                share(problem, found),
                link(count(problem.tasks), view.to("traces", **tasks)),
                count(problem.users),
                link(problem_cost(problem), view.to("cost", **tasks)),
            ]
        )
    headers = ["Problem", "Trend", "Share", "Tasks", "Users", "Cost"]
    return table(headers, rows, numbers=headers[2:])


def tasks_of(problem: Problem, found: ProblemSearch, scope: view.Parts) -> view.Parts:
    """Return the URL parameters that select the tasks in which the search `found` saw `problem`.

    `scope` holds the URL parameters that select all the tasks of the current page.
    """
    return scope | found.period | {"problem": problem.id}


def bad_text(bound: ScoreBound) -> str:
    """Format `bound`, a condition on a score, as the value of the URL parameter `bad`, such as "resolved<1"."""
    return f"{bound.name}{bound.operator}{bound.value:.15g}"


def share(problem: Problem, found: ProblemSearch) -> str:
    part = problem.tasks / found.report.tasks
    return f"{part:.0%}" if part >= 0.01 else "under 1%"


def is_serious(found: ProblemSearch) -> bool:
    """Return whether the search `found` has an open problem that is serious.

    A problem is serious if it affects at least `SERIOUS_SHARE` of the tasks, if its trend is "rising", or if it has
    come back after being marked as fixed.
    """
    large = SERIOUS_SHARE * found.report.tasks
    return any(p.tasks >= large or p.trend.direction == "rising" or p.state == "returned" for p in found.open)


def coverage(found: ProblemSearch) -> str:
    """Return a sentence that says when the search ran, how many tasks it read, and whether it left out older ones."""
    read = found.report.tasks
    tasks = f"the latest {read:,} of {plural(found.all_tasks, 'task')}" if found.start_ns else plural(read, "task")
    return f"Searched {tasks} at {view.format_time(found.time_ns)[-8:]}."


def problem_cost(problem: Problem) -> Content:
    return cost_with_badges(problem.cost_usd, problem.unpriced_calls, problem.cost_caveats)


def state_badge(problem: Problem) -> Html | None:
    return None if problem.state == "open" else badge(problem.state, "bad" if problem.state == "returned" else "")


def direction(trend: Trend) -> Html:
    return tag("span.error" if trend.direction == "rising" else "span", trend_text(trend))


def shares(trend: Trend) -> list[float | None]:
    """Return the problem's share of the tasks in each period, or None for a period with no task."""
    return [own / whole if whole else None for own, whole in zip(trend.tasks, trend.all_tasks, strict=True)]


def _spark(trend: Trend) -> Html:
    heights = [part or 0 for part in shares(trend)]
    bars = [tag("span", style=f"height:{height / max(heights):.0%}") for height in heights]
    return tag("span.spark", bars, title="Its share of the tasks over time")
