"""`python -m checkrein.cli`, for a child process that cannot count on PATH."""

from .main import main

main()
