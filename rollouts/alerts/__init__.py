"""Alerts on rollout decisions and on production's limits, and their way to a webhook."""

from .records import Alert
from .service import Alerts

__all__ = ["Alert", "Alerts"]
