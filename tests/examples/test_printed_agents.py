"""Every agent that the manual prints can be evaluated and forked, with its example call left in."""

import multiprocessing
import os
import re
from concurrent.futures import ProcessPoolExecutor

import pytest

from support.manual import PAGES, examples_of
from support.printed_agent import evaluate_and_fork

_AGENT = re.compile(r"^def (answer)\(|^(\w+) = (?:Agent|Handoff|Peers|Workflow)\(", re.MULTILINE)
# The project's environment lacks these. Their guides replay them in the frameworks' environments.
_OTHER_IMPORT = re.compile(r"^(from|import) (crewai|litellm)\b", re.MULTILINE)
AGENTS = [
    pytest.param(page, example.text, "".join(found[-1]), id=example.place)
    for page in PAGES
    for example in examples_of(page)
    if example.language == "python"
    and not _OTHER_IMPORT.search(example.text)
    and (found := _AGENT.findall(example.text))
]

pytestmark = pytest.mark.one_engine


@pytest.mark.slow
@pytest.mark.parametrize(("page", "source", "name"), AGENTS)
def test_it_is_evaluated_and_forked_as_printed(page, source, name, project):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        ["pytest", "openai.resources", "checkrein.cli.main", "checkrein.evals.runner.evaluation"]
    )
    with ProcessPoolExecutor(1, context) as pool:
        pool.submit(evaluate_and_fork, project, dict(os.environ), page, source, name).result()


def test_the_readmes_agent_and_each_frameworks_are_among_them():
    pages = [each.values[0].name for each in AGENTS]
    assert [pages.count(name) for name in ("README.md", "frameworks.md", "langgraph-pydantic-ai-agents-sdk.md")] == [
        1,
        1,
        2,
    ]
