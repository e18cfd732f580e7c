"""Is reflecting or voting worth its cost? Run this, and then `checkrein dashboard` in the same folder.

python compare.py                       # on the scripted model in agent.py
python compare.py openai:gpt-5.4-mini    # on a real one
"""

import sys
import time
from pathlib import Path

from agent import agent

from checkrein.evals import compare, evaluate

HERE = Path(__file__).parent
STRATEGIES = ["react", "reflect", "vote"]

model = sys.argv[1] if len(sys.argv) > 1 else None
suffix = f"{model or 'scripted'}-{time.strftime('%m%d-%H%M%S')}"  # each run needs a name of its own
baseline, *candidates = evaluate(
    agent,
    HERE / "cases.csv",
    prompt=[HERE / f"{name}.md" for name in STRATEGIES],
    model=model,
    name=[f"{name}-{suffix}" for name in STRATEGIES],
    scorers=["numeric"],
    concurrency=8 if model else 1,  # one at a time, the script draws the same mistakes in every run
)
for candidate in candidates:
    print(compare(baseline, candidate), end="\n\n")
if model is None:
    print("The model is scripted, with made-up error rates and prices. These figures say nothing about a real one.")
