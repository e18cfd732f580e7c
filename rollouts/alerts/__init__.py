"""Alerts, and their delivery to webhooks.

An alert reports a rollout's decision, a new problem, or that production exceeded a limit in the settings' `[alerts]`
section, such as the error rate.

Start with `service.Alerts`. To add a limit, write a function in `limits.py` that checks it. List that function in
`read_limits`, and add the alert's kind to `records.Kind`. `problems/alerting.py` opens the alerts about problems.
"""

from .records import Alert
from .service import Alerts, open_alert, resolve_alert

__all__ = ["Alert", "Alerts", "open_alert", "resolve_alert"]
