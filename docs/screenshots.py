"""Make the pictures in the README and the docs. It needs Chromium on PATH.

python docs/screenshots.py
"""

import contextlib
import io
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from PIL import Image
from playwright.sync_api import Page, sync_playwright

from checkrein.core.backend import use
from checkrein.dashboard.launch import run_dashboard
from checkrein.rollouts import Rollouts

IMAGES = Path(__file__).resolve().parent / "images"
WIDTH, COLOURS = 1280, 128


def main() -> None:
    for name in [name for name in os.environ if name.startswith("CHECKREIN_")]:
        del os.environ[name]
    with after("-m", "checkrein.cli", "demo", "--no-dashboard", inside="demo") as (page, url):
        canary = next(each.rollout for each in use(Rollouts).statuses() if each.rollout.state == "promoted")
        shoot(page, url(page="overview", since="14d"), "Which errors are most common?", "overview.png")
        shoot(page, url(page="compare"), "Which cases changed?", "compare.png")
        shoot(page, url(page="rollouts", rollout=canary.id), "The ramp", "rollout.png")
    with after(str(IMAGES.parents[1] / "examples" / "strategies" / "compare.py")) as (page, url):
        shoot(page, url(page="runs"), None, "strategies.png")


@contextlib.contextmanager
def after(*arguments: str, inside: str = "") -> Iterator[tuple[Page, Callable[..., str]]]:
    """Fill a new workspace by running a Python program. Yield a browser tab, and a function for its dashboard's
    URLs. `inside` names the folder within the workspace that the program fills, if it has its own.
    """
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.environ["CHECKREIN_HOME"] = str(Path(folder, ".checkrein"))
        subprocess.run([sys.executable, *arguments], check=True)
        os.environ["CHECKREIN_HOME"] = str(Path(folder, ".checkrein", inside))
        with (
            run_dashboard(0) as dashboard,
            sync_playwright() as playwright,
            playwright.chromium.launch(executable_path=shutil.which("chromium")) as browser,
        ):
            page = browser.new_page(viewport={"width": WIDTH, "height": 2000}, timezone_id="UTC")
            page.set_default_timeout(120_000)
            yield page, dashboard.url


def shoot(page: Page, url: str, next_heading: str | None, name: str) -> None:
    """Save a screenshot of the page down to a heading, or to the end of that heading's chart."""
    page.goto(url)
    page.wait_for_selector(".js-plotly-plot .scatterlayer .point")
    page.wait_for_selector('[data-testid="stApp"][data-test-script-state="notRunning"]')
    page.wait_for_timeout(3000)  # charts take their final size after they first draw
    last = page.get_by_role("heading", name=next_heading) if next_heading else page.locator(".js-plotly-plot")
    box = last.bounding_box()
    assert box
    bottom = box["y"] - 10 if next_heading else box["y"] + box["height"] + 10
    picture = Image.open(io.BytesIO(page.screenshot())).convert("RGB").crop((0, 0, WIDTH, int(bottom)))
    IMAGES.mkdir(exist_ok=True)
    picture.quantize(COLOURS, Image.Quantize.FASTOCTREE, dither=Image.Dither.NONE).save(IMAGES / name, optimize=True)


if __name__ == "__main__":
    main()
