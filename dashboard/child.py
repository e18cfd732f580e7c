"""Streamlit's command line, in a process that ends with its parent, even one that is killed."""

import os
import threading


def _exit_with_parent() -> None:
    os.read(0, 1)  # the parent holds this pipe and never writes, so the read returns only once it is gone
    os._exit(0)


if __name__ == "__main__":
    threading.Thread(target=_exit_with_parent, daemon=True).start()

    from streamlit.web.cli import main

    main(prog_name="streamlit")
