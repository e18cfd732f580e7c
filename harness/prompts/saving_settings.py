"""What a prompt version says under `cache`, `routes` and `cascade`."""

from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from ...core.errors import CheckreinError
from ...core.times import parse_seconds
from .rules import CHECK_NAMES, ROUTE_NAMES, compile_rule

_Model = Annotated[str, Field(min_length=1)]


def _time_to_live(text: str) -> str:
    try:
        parse_seconds(text)
    except CheckreinError as error:
        raise ValueError(str(error).removesuffix(".")) from error
    return text


def _rule_over(known: tuple[str, ...]) -> AfterValidator:
    def check(rule: str) -> str:
        try:
            compile_rule(rule, known)
        except CheckreinError as error:
            raise ValueError(str(error).removesuffix(".")) from error
        return rule

    return AfterValidator(check)


class CacheSettings(BaseModel):
    model_config = ConfigDict(extra="forbid")

    ttl: Annotated[str, AfterValidator(_time_to_live)]
    shared: bool = False

    @model_validator(mode="before")
    @classmethod
    def _short_form(cls, given: object) -> object:
        return {"ttl": given} if isinstance(given, str) else given


class ModelRoute(BaseModel):
    model_config = ConfigDict(extra="forbid")

    when: Annotated[str, _rule_over(ROUTE_NAMES)]
    model: _Model


class CascadeSettings(BaseModel):
    model_config = ConfigDict(extra="forbid")

    model: _Model
    check: Annotated[str, _rule_over(CHECK_NAMES)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _short_form(cls, given: object) -> object:
        return {"model": given} if isinstance(given, str) else given
