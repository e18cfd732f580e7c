"""Entry point for `python -m checkrein.cli`, used by child processes that cannot rely on PATH."""

from .main import main

main()
