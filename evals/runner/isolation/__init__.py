"""Running the target in other processes, for `--rev` and `--python`.

The evaluation's own process still schedules the trials, plays a simulated user, scores and stores. A trial process,
one for each revision, runs only the setup and the target.

| module          | job                                                                                   |
| --------------- | ------------------------------------------------------------------------------------- |
| `runner`        | `IsolatedRunner`: the versions to run, and which trial made a process die.            |
| `revisions`     | `Revision`: one checkout, its process, and whose turn it is to run there.             |
| `remote_trial`  | One trial, as the evaluation's process sees it.                                       |
| `process`       | Starts and stops a trial process, and receives its messages.                          |
| `messages`      | What the two processes say to each other.                                             |
| `values`        | How an answer and `deps` reach the scorers.                                           |
| `stalls`        | Measures how long a busy machine keeps a trial process waiting.                       |
| `start`         | The script of a trial process, which makes it import the revision's code.             |
| `trial_server`  | What a trial process then runs.                                                       |
"""

import lazy_loader

# The names are listed in __init__.pyi, and each is imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
