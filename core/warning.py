"""A warning that every task would otherwise repeat."""

import functools
import logging


@functools.lru_cache(maxsize=64)
def warn_once(message: str) -> None:
    logging.getLogger("checkrein").warning(message)
