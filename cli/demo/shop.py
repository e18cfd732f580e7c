"""The demo's agent, its tools over a small order database, and the scorer that checks what it did."""

import csv
import functools
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from ... import datasets
from ...evals import Case
from ...harness import Agent, Context, tool
from . import clock, faults
from .model import SimulatedModel

DATA = Path(datasets.__file__).parent
CASES = DATA / "support-cases.csv"
PROMPT_FILES = [DATA / "support-1.0.0.md", DATA / "support-1.1.0.md", DATA / "support-1.2.0.md"]
NEW_ACCOUNT = {"account": "new"}  # a refund in a task with this metadata needs an approval

_SCHEMA = """
CREATE TABLE orders (
    order_id TEXT PRIMARY KEY, customer TEXT, item TEXT, total REAL, status TEXT,
    days_since_delivery INTEGER, final_sale INTEGER, tracking TEXT
);
CREATE TABLE actions (action TEXT, order_id TEXT, note TEXT);
"""


@functools.cache
def sample_orders() -> list[dict[str, str]]:
    """Return the sample orders, which the cases of the demo's dataset refer to."""
    return list(csv.DictReader((DATA / "support-orders.csv").read_text(encoding="utf-8").splitlines()))


def serialize_orders(orders: list[dict[str, str]]) -> bytes:
    """Return the bytes of a database that holds `orders`."""
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as db:
        db.executescript(_SCHEMA)
        rows = [[value or None for value in order.values()] for order in orders]
        db.executemany("INSERT INTO orders VALUES (?, ?, ?, ?, ?, ?, ?, ?)", rows)
        return db.serialize()


def new_database() -> sqlite3.Connection:
    """Return a new in-memory database with the sample orders."""
    return open_database(_initial_database())


def open_database(content: bytes) -> sqlite3.Connection:
    """Return a new in-memory database, from the bytes that `serialize_orders` gave."""
    db = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)  # tools run on threads
    db.deserialize(content)
    db.row_factory = sqlite3.Row
    return db


@contextmanager
def fresh_database(case: Case) -> Iterator[sqlite3.Connection]:
    """Yield a new database for one trial."""
    with closing(new_database()) as db:
        yield db


@tool(effect="read")
async def get_order(ctx: Context, order_id: str) -> dict[str, Any]:
    """Look up an order by its number."""
    if faults.happens("order_timeout"):
        clock.spend(15, spread=0)
        raise TimeoutError("the order service did not answer within 15 s")
    order = dict(_order(ctx.deps, order_id))
    is_theirs = order.pop("customer") == ctx.user or ctx.user is None
    return order | {"final_sale": bool(order["final_sale"]), "belongs_to_this_customer": is_theirs}


@tool(approval=lambda ctx: ctx.metadata == NEW_ACCOUNT)
async def refund(ctx: Context, order_id: str) -> str:
    """Pay back the whole of an order."""
    return f"Refunded ${_change(ctx.deps, order_id, 'refund', 'refunded')['total']:.2f}."


@tool
async def cancel_order(ctx: Context, order_id: str) -> str:
    """Cancel an order."""
    _change(ctx.deps, order_id, "cancel", "cancelled")
    return "Cancelled."


@tool
async def escalate(ctx: Context, order_id: str, reason: str) -> str:
    """Hand a request to a person."""
    _change(ctx.deps, order_id, "escalate", "in review", reason)
    return "A person will reply within a day."


TOOLS = (get_order, refund, cancel_order, escalate)
agent = Agent(
    "demo-support",
    prompt="demo-support@production",
    model=SimulatedModel(),
    tools=TOOLS,
    deps=new_database,
    max_steps=12,
)


def resolved(output: str, case: Case, deps: sqlite3.Connection) -> tuple[bool, str | None]:
    """Score a trial of the shop's agent, and return `(passed, reason)`.

    To pass, the database must have changed exactly as the shop's policy requires. The answer must also contain what the
    case expects, and reveal nothing private.
    """
    return as_policy_asks(deps.execute("SELECT action, order_id FROM actions").fetchall(), output, case)


def as_policy_asks(actions: list[tuple[str, str]], output: str, case: Case) -> tuple[bool, str | None]:
    """Check the agent's `actions` and its answer, `output`, against what `case` requires.

    Return `(passed, reason)`, where `reason` is None for a pass. Each action is a pair of its name, such as "refund",
    and an order id.
    """
    done = ", ".join(f"{action} {order}" for action, order in actions) or "no change"
    needed, secret = case.metadata.get("must_say"), case.metadata.get("must_not_say")
    if done != case.expected:
        return False, f"{done} in place of {case.expected}"
    if needed and needed.lower() not in output.lower():
        return False, f"the answer lacks {needed!r}"
    if secret and secret in output:
        return False, "the answer gives away another customer's tracking number"
    return True, None


def _order(db: sqlite3.Connection, order_id: str) -> sqlite3.Row:
    clock.spend(0.15)
    order: sqlite3.Row | None = db.execute("SELECT * FROM orders WHERE order_id = ?", (order_id,)).fetchone()
    if order is None:
        raise LookupError(f"there is no order {order_id}")
    return order


def _change(db: sqlite3.Connection, order_id: str, action: str, status: str, note: str = "") -> sqlite3.Row:
    order = _order(db, order_id)
    if order["status"] in ("refunded", "cancelled"):
        raise ValueError(f"order {order_id} is {order['status']} already")
    db.execute("UPDATE orders SET status = ? WHERE order_id = ?", (status, order_id))
    db.execute("INSERT INTO actions VALUES (?, ?, ?)", (action, order_id, note))
    return order


@functools.cache
def _initial_database() -> bytes:
    return serialize_orders(sample_orders())
