"""The base class of the read API's responses, and the fields that several of them have."""

from collections.abc import Collection
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Self

from pydantic import BaseModel, Field

from ..readings import whole_cost

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

Time = Annotated[str, Field(json_schema_extra={"format": "date-time"})]
NextCursor = Annotated[str | None, Field(description="The `cursor` of the next page. Null on the last page.")]
Notes = Annotated[list[str], Field(description="Remarks for people. Their wording may change.")]
Low = Annotated[float | None, Field(description="The lower end of the 95% interval. Null with too little data.")]
High = Annotated[float | None, Field(description="The upper end of the 95% interval. Null with too little data.")]
CostCaveats = Annotated[list[str], Field(description="What applies to a part of the cost, such as inexact.")]


def utc_time(time_ns: int) -> str:
    """Format a time in ISO 8601. Every result is in UTC and has the same length, so sorting them sorts by time."""
    moment = _EPOCH + timedelta(microseconds=time_ns // 1000)
    return moment.isoformat(timespec="microseconds").replace("+00:00", "Z")


class ResponseModel(BaseModel):
    """A part of a response. Every field is always present."""

    @classmethod
    def build(cls, record: object, /, **given: Any) -> Self:
        """Create the model from the keyword arguments in `given`, and from the attributes of `record`.

        Each field that is not in `given` is copied from the attribute of the same name. Other attributes of `record`
        are ignored, so a new attribute never reaches a response by accident.
        """
        return cls(**{name: getattr(record, name) for name in cls.model_fields if name not in given}, **given)


class PricedModel(ResponseModel):
    """A part of a response that has a cost."""

    cost_usd: float | None = Field(description="Null if any call has no price, or if there is no call.")
    priced_usd: float | None = Field(description="The cost of the calls that have a price. Null if none has one.")
    unpriced_calls: int
    cost_caveats: CostCaveats


def cost_fields(priced_usd: float | None, unpriced_calls: int, caveats: Collection[str]) -> dict[str, Any]:
    """Return the cost fields of a `PricedModel`, as keyword arguments for its `build` method."""
    return {
        "cost_usd": whole_cost(priced_usd, unpriced_calls),
        "priced_usd": priced_usd,
        "unpriced_calls": unpriced_calls,
        "cost_caveats": sorted(caveats),
    }
