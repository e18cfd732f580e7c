"""Run every benchmark in turn, each in its own process. It takes over an hour: make benchmark"""

import subprocess
import sys
import tempfile
from pathlib import Path


def main(folder: Path) -> int:
    benchmarks: dict[str, list[Path]] = {
        name: []
        for name in (
            "startup",
            "harness",
            "runner",
            "eval_decisions",
            "shadow",
            "watch",
            "canary",
            "peers",
            "ingest",
            "recording",
            "problems",
            "projects",
            "deciding_step",
        )
    }
    benchmarks["revision_latency"] = []
    benchmarks |= {"soak": [folder / "soak"], "scale": [folder / "soak"], "dashboard_pages": [folder / "dashboard"]}
    failed = []
    for name, arguments in benchmarks.items():
        print(f"\n# {name}", flush=True)
        if subprocess.run([sys.executable, Path(__file__).with_name(f"{name}.py"), *arguments], check=False).returncode:
            failed.append(name)
    if failed:
        print(f"\nThese failed: {', '.join(failed)}.", file=sys.stderr)
    return bool(failed)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        sys.exit(main(Path(temporary)))
