"""The example that compares three strategies, run as its reader would."""

import subprocess
import sys
from pathlib import Path

import pytest

from checkrein.core.backend import use
from checkrein.dashboard import run_dashboard
from checkrein.evals.runs import RunLog, stored_runs
from support.browser import browser

SCRIPT = Path(__file__).parents[2] / "examples" / "strategies" / "compare.py"


@pytest.mark.slow
def test_it_runs_with_no_key_and_the_dashboard_plots_quality_against_cost():
    done = subprocess.run([sys.executable, SCRIPT], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("is better than react-scripted") == 2 and "The model is scripted" in done.stdout
    runs = {run.name.partition("-")[0]: run for run in stored_runs(each.info.name for each in use(RunLog).runs())}
    react = runs.pop("react")
    assert runs.keys() == {"reflect", "vote"}
    assert all(run.cost.per_trial_usd > 2 * react.cost.per_trial_usd for run in runs.values())

    with run_dashboard(0) as dashboard, browser() as tab:
        tab.open(dashboard.url(page="runs"))
        tab.sees("simulated", within=".js-plotly-plot .xtitle")
        points = tab.page.eval_on_selector(".js-plotly-plot", "plot => plot.data.map(p => [p.name, p.x[0], p.y[0]])")
        assert tab.page.locator(".js-plotly-plot .scatterlayer .point").count() == 3
    expected = [[run.name, run.cost.per_trial_usd, run.scores["numeric"].mean] for run in (react, *runs.values())]
    assert sorted(points) == sorted(expected)
