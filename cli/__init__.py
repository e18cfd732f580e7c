"""The `checkrein` command line.

Each command parses its arguments, calls another package, and prints the result. Start at `main.py`, whose table maps
every command to its function. To add a command, write a function or a Typer app in the module for its subject, and add
it to that table. Import other packages inside the function, so that `--help` stays fast.
"""

__all__: list[str] = []
