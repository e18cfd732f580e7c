"""A FastAPI route function as the target of a replay, a fork and a shadow."""

import sys
from pathlib import Path

import pytest
from fastapi.testclient import TestClient

from checkrein import tracing
from checkrein.core.errors import CheckreinError
from checkrein.core.targets import load_target
from checkrein.harness import replay
from support.in_process import checkrein_json
from support.traffic import register

APP = """
from typing import Annotated

import openai
from fastapi import APIRouter, BackgroundTasks, Depends, FastAPI, Header, Query, Request
from fastapi.responses import JSONResponse, StreamingResponse
from pydantic import BaseModel, Field

from checkrein import tracing
from checkrein.harness import get_prompt
from checkrein.tracing.sdk import make_global

make_global()
app, router, events = FastAPI(), APIRouter(), []
app.state.model = type("Settings", (), {"name": "gpt-4o"})()


class Ask(BaseModel):
    question: str = Field(alias="q")


class User(BaseModel):
    id: str


def signed_in(x_user: Annotated[str, Header()]) -> User:
    return User(id=x_user)


def model(request: Request):
    return request.app.state.model


async def connection():
    async with openai.AsyncOpenAI() as client:
        yield client
    events.append("closed")


def messages(text):
    return [{"role": "system", "content": get_prompt("support@production").render()}, {"role": "user", "content": text}]


@router.post("/streamed")
@tracing.task("support")
async def streamed(
    body: Ask,
    user: Annotated[User, Depends(signed_in)],
    later: BackgroundTasks,
    client: openai.AsyncOpenAI = Depends(connection),
    settings=Depends(model),
    mark: str = Query("?"),
):
    async def words():
        text = f"{user.id}: {body.question}{mark}"
        chunks = await client.chat.completions.create(model=settings.name, messages=messages(text), stream=True)
        async for chunk in chunks:
            yield (chunk.choices and chunk.choices[0].delta.content or "").encode()

    later.add_task(events.append, "mailed")
    return StreamingResponse(words())


@app.post("/block")
def block(body: Ask, request: Request, mark: str = Query("?")):
    with tracing.task("support", input=body.question):
        reply = openai.OpenAI().chat.completions.create(model="gpt-4o", messages=messages(body.question + mark))
        return JSONResponse(reply.choices[0].message.content)


@app.post("/other")
def other(body: Ask, order: int, user: User = Depends(signed_in)):
    return order


app.include_router(router)
"""


@pytest.fixture
def post(model_server, monkeypatch):
    def post(route):
        assert TestClient(load_target("web_app.py:app")).post(route, json={"q": "Hi"}, headers={"x-user": "ann"}).text
        assert tracing.flush()
        return checkrein_json("sql", "FROM traces")[0]["trace_id"]

    model_server.respond = lambda request: " ".join(each["content"] for each in request["messages"])
    monkeypatch.delitem(sys.modules, "web_app", raising=False)
    Path("web_app.py").write_text(APP)
    register()
    return post


@pytest.mark.parametrize(("route", "output"), [("streamed", "Old. ann: Hi?"), ("block", '"Old. Hi?"')])
def test_a_route_is_replayed_forked_and_shadowed(post, model_server, route, output):
    source, target = post(f"/{route}"), f"web_app.py:{route}"
    done = replay(source, target)
    assert (done.differences, done.output, len(model_server.requests)) == ([], output, 1), done.reason
    assert replay(source, target, fork=1, prompt="support@1.1.0").output == output.replace("Old", "New")
    start = ["rollout", "start", "support@1.1.0", "--shadow", "--sample", "1", "--since", "1h", "--target", target]
    status = checkrein_json(*start)
    assert (status["shadow"]["compared"], status["guards"][0]["candidate"], len(model_server.requests)) == (1, 0, 3)
    assert sorted(load_target("web_app.py:events")) == (["closed"] * 4 + ["mailed"] if route == "streamed" else [])


def test_a_parameter_that_the_trace_lacks_is_named(post):
    with pytest.raises(CheckreinError, match="The route other needs a value for order"):
        replay(post("/block"), "web_app.py:other")
