"""Every example in the manual is parsed, is run unless it is marked, and prints the output that it shows.

`RENEW_OUTPUT=1 pytest tests/docs/test_examples.py` rewrites the output that does not match. Read the diff afterwards.
"""

import multiprocessing
import os
import shutil
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest

from support import frameworks, manual_project, senders
from support.manual import PAGES, Example, examples_of, page_id, parse
from support.model_server import ModelServer
from support.shown_output import matches

RUNNABLE = [
    page
    for page in PAGES
    if any(not each.mark and each.language in ("python", "sh", "bash", "console") for each in examples_of(page))
    or any(each.environment for each in examples_of(page))
]
SLOW_IMPORTS = ["pytest", "openai.resources", "pandas", "scipy.stats", "genai_prices.data", "checkrein.cli.main"]
SLOW_IMPORTS += ["checkrein.evals.runner.evaluation", "checkrein.tracing.storage.file_storage"]

pytestmark = pytest.mark.one_engine


def in_own_process(function, *arguments):
    """Call the function in a process that is forked from one with the slow imports already done."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(SLOW_IMPORTS)
    with ProcessPoolExecutor(1, context) as pool:
        return pool.submit(function, *arguments).result()


@pytest.fixture(scope="module")
def variables():
    with ModelServer() as model:
        model.respond = manual_project.respond
        yield {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "OPENAI_BASE_URL": model.url,
            "OPENAI_API_KEY": "test-key",
            "CHECKREIN_ALERTS__WEBHOOK": model.url,
            "HTTPS_PROXY": "http://127.0.0.1:9",  # a download fails here, on loopback
            "TIKTOKEN_CACHE_DIR": "no-vocabulary",
        }


@pytest.fixture(scope="module")
def made(tmp_path_factory, variables):
    folder = tmp_path_factory.mktemp("manual") / "project"
    return folder, in_own_process(manual_project.make, folder, variables)


@pytest.fixture
def read(made, variables, project):
    folder, ids = made
    shutil.copytree(folder, project, dirs_exist_ok=True)
    return lambda page, renew=False: in_own_process(manual_project.read, page, project, variables, ids, renew)


@pytest.mark.slow
@pytest.mark.parametrize("page", RUNNABLE, ids=page_id)
def test_the_examples_run(page, read):
    for environment in {each.environment for each in examples_of(page)} - {None, "git"}:
        # These skip the test if the environment is absent.
        senders.install_vercel_ai() if environment == "node" else frameworks.python(environment)
    read(page, renew=bool(os.environ.get("RENEW_OUTPUT")))


@pytest.mark.slow
@pytest.mark.parametrize(
    "block",
    [
        "sh\ncheckrein runs absent",
        "python\nfrom checkrein.evals import absent",
        "console\n$ checkrein runs\nThere are no runs.",
        "python\nprint(1)\n```\n```text output\n2",
    ],
)
def test_a_broken_example_fails(block, read, project):
    (page := project / "page.md").write_text(f"# A page\n\n```{block}\n```\n")
    with pytest.raises(AssertionError, match=r"page\.md:[36]"):
        read(page)


@pytest.mark.parametrize(
    ("shown", "printed", "is_match"),
    [
        ("cases  12", "cases      12\n", True),
        ("cases 12", "cases 120", False),
        ("a\n...\nz", "a\nb\nc\nz", True),
        ("a\nz", "a\nb\nz", False),
        ("a", "a\nb", False),
        ("rose by ... points", "rose by 4 points", True),
        ("trace 0123abcd took 3 ms", "trace 77aa88bb took 1.2 s", True),
        ("resolved 50%", "resolved 51%", False),
    ],
)
def test_shown_output_may_differ_only_where_it_varies_or_is_left_out(shown, printed, is_match):
    assert matches(shown, printed) is is_match


@pytest.mark.parametrize("page", PAGES, ids=page_id)
def test_the_examples_parse(page, subtests):
    for example in examples_of(page):
        with subtests.test(example.place):
            parse(example)


@pytest.mark.parametrize("command", ["keys create a --scopes read", "keys crate a", "kys create a"])
def test_a_wrong_command_is_found_in_an_example_that_is_not_run(command):
    with pytest.raises(Exception, match=r"No such option|no command"):
        parse(Example("", "sh", "not-run: needs Docker", f"export KEY=$(docker compose run checkrein {command})"))
