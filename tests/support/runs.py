"""Runs made from bare scores."""

from checkrein.core.backend import use
from checkrein.evals import Run
from checkrein.evals.runs import RunInfo, RunLog, Trial


def make_run(name, scores, *, limits=None, **columns):
    """Return a run. `scores` has a value, or a list of repeats, for each case. `columns` sets other trial fields by
    case.
    """
    trials = [
        Trial(f"c{case}", number, {"ok": value}, **{field: values[case] for field, values in columns.items()})
        for case, repeats in enumerate(scores)
        for number, value in enumerate(repeats if isinstance(repeats, list) else [repeats])
    ]
    return Run(RunInfo(name, ["ok"], created_ns=0, ranges={"ok": limits} if limits else {}), trials)


def pass_fail_runs(gained, lost, cases):
    """Return a baseline and a candidate with the given numbers of differing cases. Both pass the remaining cases."""
    same = [1] * (cases - gained - lost)
    return make_run("old", [0] * gained + [1] * lost + same), make_run("new", [1] * gained + [0] * lost + same)


def store(run):
    use(RunLog).create(run.info)
    use(RunLog).add(run.name, run.trials)
    return run
