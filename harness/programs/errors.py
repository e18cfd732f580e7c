"""`ProgramError`, which picks the likely cause of a program's failure out of its output for the error message."""

import os
import re

MAX_LINE_CHARACTERS = 2_000
MAX_LOG_LINES = 400
_LAST_LINES = 3
_MIN_SECRET_CHARACTERS = 8
# The line that names an uncaught error in Python, JavaScript, Java, C#, Ruby or Go. Stack frames are indented.
_HEADLINE = re.compile(r"panic: |(?=\S).*(?:Error|Exception)\b(?:[:)]| \[)")
_SECRET_VARIABLE = re.compile(r"(?:KEY|TOKEN|SECRET|PASSWORD)$")


class ProgramError(Exception):
    """A program crashed, or gave no usable answer. This fails one trial.

    Args:
        message: What happened. The line of `output` that best gives the cause is added to it.
        output: The program's stderr, or the body of its error reply.

    Attributes:
        log: The last lines of `output`. The values of secret environment variables, such as API keys, are removed.
    """

    def __init__(self, message: str, output: bytes = b"") -> None:
        text = output.decode(errors="replace")
        for name, value in os.environ.items():
            if _SECRET_VARIABLE.search(name) and len(value) >= _MIN_SECRET_CHARACTERS:
                text = text.replace(value, "[removed]")
        # A long line is dropped, and not cut, because redaction would not recognize half of a secret.
        lines = [line.rstrip() for line in text.splitlines() if line.strip() and len(line) <= MAX_LINE_CHARACTERS]
        cause = next(filter(_HEADLINE.match, reversed(lines)), None) or "\n".join(lines[-_LAST_LINES:])
        super().__init__(f"{message} {cause}".strip())
        self.log = "\n".join(lines[-MAX_LOG_LINES:])
