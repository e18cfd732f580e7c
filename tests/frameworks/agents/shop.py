"""The shop's own systems, which the agents' tools call. Every call adds a line to a log, for the test to count."""

import uuid
from pathlib import Path


def status_of(order_id):
    _log("reads.log", order_id)
    return "lost in transit"


def pay_back(order_id):
    _log("writes.log", order_id)
    return f"receipt-{uuid.uuid4().int % 10**8}"


def _log(name, line):
    with Path(name).open("a", encoding="utf-8") as log:
        print(line, file=log)
