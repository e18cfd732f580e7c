"""Alerts on rollout decisions and on production limits, and their delivery to webhooks.

Start with `service.Alerts`. To add a limit, write a reader in `limits.py`, list it in `read_limits`, and add its
kind to `records.Kind`. `problems/alerting.py` opens the alerts about problems.
"""

from .records import Alert
from .service import Alerts, open_alert, resolve_alert

__all__ = ["Alert", "Alerts", "open_alert", "resolve_alert"]
