"""Every example in the manual is parsed, and is run unless it is marked."""

import multiprocessing
import os
import shutil
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest

from support import manual_project
from support.manual import PAGES, Example, examples_of, parse
from support.model_server import ModelServer

RUNNABLE = [
    page
    for page in PAGES
    if any(not each.mark and each.language in ("python", "sh", "bash", "console") for each in examples_of(page))
]
SLOW_IMPORTS = ["pytest", "openai.resources", "pandas", "scipy.stats", "genai_prices.data", "checkrein.cli.main"]
SLOW_IMPORTS += ["checkrein.evals.runner.evaluation", "checkrein.tracing.storage.file_storage"]

pytestmark = pytest.mark.one_engine


def in_own_process(function, *arguments):
    """Each is forked from one that has made the slow imports."""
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
    return lambda page: in_own_process(manual_project.read, page, project, variables, ids)


@pytest.mark.slow
@pytest.mark.parametrize("page", RUNNABLE, ids=lambda page: page.name)
def test_the_examples_run(page, read):
    read(page)


@pytest.mark.slow
@pytest.mark.parametrize("block", ["sh\ncheckrein runs absent", "python\nfrom checkrein.evals import absent"])
def test_a_broken_example_fails(block, read, project):
    (page := project / "page.md").write_text(f"# A page\n\n```{block}\n```\n")
    with pytest.raises(AssertionError, match=r"page\.md:3"):
        read(page)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_parse(page, subtests):
    for example in examples_of(page):
        with subtests.test(example.place):
            parse(example)


@pytest.mark.parametrize("command", ["keys create a --scopes read", "keys crate a", "kys create a"])
def test_a_wrong_command_is_found_in_an_example_that_is_not_run(command):
    with pytest.raises(Exception, match=r"No such option|no command"):
        parse(Example("", "sh", "not-run: needs Docker", f"export KEY=$(docker compose run checkrein {command})"))
