"""The structured answers that strategies ask for. This module imports pydantic, so it is imported on first use.

The classes' names are in the schemas that models see, as any docstring would be. Changing them breaks replays.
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
