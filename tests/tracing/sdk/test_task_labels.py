"""A task takes its user and conversation from fields of its input."""

from dataclasses import dataclass
from typing import Annotated

import pytest
from fastapi import Depends, FastAPI, Request
from fastapi.testclient import TestClient
from pydantic import BaseModel

from checkrein import tracing
from support.in_process import checkrein, checkrein_json
from support.spans import select


class Ask(BaseModel):
    question: str
    user: str
    conversation: int | None = None


@dataclass
class Note:
    user: str
    conversation: str


class Account:
    def __init__(self):
        self.id = "u7"


def labels():
    tracing.flush()
    return [(trace["user"], trace["conversation"]) for trace in checkrein_json("traces", "--order", "oldest")]


def test_a_request_model_labels_its_task_so_that_its_user_can_be_pruned():
    app = FastAPI()

    @app.post("/decorated")
    @tracing.task("support")
    def decorated(body: Ask):
        return "Done"

    @app.post("/beside")
    @tracing.task("support")
    async def beside(request: Request, body: Ask):
        return "Done"

    @app.post("/plain")
    @tracing.task("support")
    def plain(body: dict):
        return "Done"

    @app.post("/block")
    def block(body: Ask):
        with tracing.task("support", input=body):
            return "Done"

    @app.post("/signed-in")
    @tracing.task("support")
    def signed_in(body: Ask, user: Annotated[Account, Depends(Account)]):
        return "Done"

    with TestClient(app) as client:
        for path in ("/decorated", "/beside", "/plain", "/block"):
            assert client.post(path, json={"question": "My secret", "user": "u7", "conversation": 9}).status_code == 200
        assert client.post("/signed-in", json={"question": "My secret", "user": "claimed"}).status_code == 200
        assert client.post("/decorated", json={"question": "Hello", "user": "u8"}).status_code == 200

    assert labels() == [*[("u7", "9")] * 4, ("u7", None), ("u8", None)]
    checkrein("prune", "--user", "u7", "--yes")
    assert ["Hello" in row["input"] for row in select("SELECT input FROM spans WHERE input IS NOT NULL")] == [True]


@pytest.mark.parametrize("transcript", ["Ann: Hi\nBob: Hello", "Hi. " * 100])
def test_a_transcript_is_not_an_id_and_explicit_labels_win(transcript):
    with tracing.task("summary", input=Note("u1", transcript)):
        pass
    with tracing.task("outer", user="u2", input=Note("u3", "talk")), tracing.task("inner", input=Note("u4", "other")):
        pass
    assert labels() == [("u1", None), ("u2", "talk")]
    assert {row["user"] for row in select('SELECT "user" FROM spans')} == {"u1", "u2"}
