"""Make the README's pictures from the demo. It needs Chromium on PATH.

python docs/screenshots.py
"""

import contextlib
import io
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image
from playwright.sync_api import Page, sync_playwright

from checkrein.core.backend import use
from checkrein.dashboard.launch import running
from checkrein.evals.rollouts import Rollouts

IMAGES = Path(__file__).resolve().parent / "images"
WIDTH, COLOURS = 1280, 128


def main() -> None:
    for name in [name for name in os.environ if name.startswith("CHECKREIN_")]:
        del os.environ[name]
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.environ["CHECKREIN_HOME"] = str(Path(folder, ".checkrein"))
        subprocess.run([sys.executable, "-m", "checkrein.cli", "demo", "--no-dashboard"], check=True)
        canary = next(each.rollout for each in use(Rollouts).statuses() if each.rollout.state == "promoted")
        with (
            running(0) as dashboard,
            sync_playwright() as playwright,
            playwright.chromium.launch(executable_path=shutil.which("chromium")) as browser,
        ):
            page = browser.new_page(viewport={"width": WIDTH, "height": 2000}, timezone_id="UTC")
            page.set_default_timeout(120_000)
            shoot(page, dashboard.url(page="compare"), "Which cases changed?", "compare.png")
            shoot(page, dashboard.url(page="rollouts", rollout=canary.id), "The ramp", "rollout.png")


def shoot(page: Page, url: str, next_heading: str, name: str) -> None:
    """The page down to a heading."""
    page.goto(url)
    page.wait_for_selector(".js-plotly-plot .scatterlayer .point")
    page.wait_for_selector('[data-testid="stApp"][data-test-script-state="notRunning"]')
    page.wait_for_timeout(3000)  # charts take their final size after they first draw
    box = page.get_by_role("heading", name=next_heading).bounding_box()
    assert box
    picture = Image.open(io.BytesIO(page.screenshot())).convert("RGB").crop((0, 0, WIDTH, int(box["y"]) - 10))
    IMAGES.mkdir(exist_ok=True)
    picture.quantize(COLOURS, Image.Quantize.FASTOCTREE, dither=Image.Dither.NONE).save(IMAGES / name, optimize=True)


if __name__ == "__main__":
    main()
