"""Real git repositories for tests."""

import hashlib
import subprocess
import textwrap
from pathlib import Path

_SETTINGS = ["user.name=test", "user.email=test@localhost", "commit.gpgsign=false", "protocol.file.allow=always"]


def git(*arguments, cwd=None):
    command = ["git", *(word for setting in _SETTINGS for word in ("-c", setting)), *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, check=True, capture_output=True, text=True).stdout.strip()


def write(files, folder="."):
    """Write each file's text, without its indentation. None removes the file."""
    for name, text in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink() if text is None else path.write_text(textwrap.dedent(text).lstrip("\n"))


def commit(files, subject="Change", folder="."):
    """Write and commit the files, and return the commit's id. The first commit makes the repository."""
    write(files, folder)
    if not Path(folder, ".git").exists():
        git("init", "--quiet", "--initial-branch=main", cwd=folder)
    git("add", "--", *files, cwd=folder)
    git("commit", "--quiet", "-m", subject, cwd=folder)
    return git("rev-parse", "HEAD", cwd=folder)


def fingerprints(folder="."):
    """Return the content and the time of change of every file, including git's own, outside the workspace."""
    files = (path for path in Path(folder).rglob("*") if path.is_file() and ".checkrein" not in path.parts)
    return {path: (hashlib.sha256(path.read_bytes()).digest(), path.stat().st_mtime_ns) for path in files}


def make_manual_history():
    """Make the manual's project a repository, on a branch whose second commit shortens the prompt."""
    if not Path(".git").exists():
        files = {name: Path(name).read_text() for name in ("agent.py", "cases.csv", "checkrein.toml")}
        commit(files | {"support.md": Path("support-1.1.0.md").read_text()}, "Start")
        git("switch", "--create", "shorter")
        commit({"README.md": "The shop's agent."}, "Add a README")
        commit({"support.md": Path("shorter.md").read_text()}, "Shorten the prompt")
