"""The structured answers that strategies ask for. This module imports pydantic, so it is imported on first use.

Each class's name is part of the schema that the model sees, and a docstring would be too. So renaming a class, or
giving it a docstring, breaks the replay of older recordings.
"""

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
    """Return a `Choice` whose number must be from 1 to `count`."""
    return create_model("Choice", __base__=Choice, number=(int, Field(ge=1, le=count)))
