"""Scorers, and the names that they go by."""

import dataclasses
import inspect
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from ...core.errors import CheckreinError
from ...core.targets import load_target
from . import built_in as conduct
from . import built_in as structure
from . import built_in as text
from .base import Scorer
from .registry import BUILT_IN, ScorerRef, scorers_named

__all__ = ["BUILT_IN", "Scorer", "ScorerRef", "scorers_named"]
