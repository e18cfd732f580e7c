"""The answers that strategies ask of the model. They load on first use, with pydantic."""

import functools

from pydantic import BaseModel, Field, create_model


class Plan(BaseModel):
    steps: list[str]


class Review(BaseModel):
    critique: str
    passed: bool
    lesson: str


class Choice(BaseModel):
    number: int


class Rating(BaseModel):
    reason: str
    score: float = Field(ge=0, le=10)
    solved: bool


@functools.cache
def choice_among(count: int) -> type[Choice]:
    return create_model("Choice", __base__=Choice, number=(int, Field(ge=1, le=count)))
