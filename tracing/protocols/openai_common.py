"""Code that OpenAI's protocols share: reading Azure's deployment names, and the cost that OpenRouter reports."""

import re
from urllib.parse import quote, unquote

from .base import Body, WireProtocol

_DEPLOYMENT = re.compile(r"(?<=/openai/deployments/)[^/?]+")


class OpenAIProtocol(WireProtocol):
    """The base class of OpenAI's protocols. The request's body names the model, and on Azure so does the URL."""

    provider = "openai"

    def with_model(self, url: str, body: Body, model: str) -> tuple[str, Body]:
        return _DEPLOYMENT.sub(quote(model, safe=""), url, count=1), body | {"model": model}


def model_of(url: str, body: Body) -> str:
    """Return the model named in the request `body`, falling back to the Azure deployment in `url`.

    Return an empty string if there is neither.
    """
    if model := body.get("model"):
        return str(model)
    return unquote(found[0]) if (found := _DEPLOYMENT.search(url)) else ""


def read_bill(usage: Body) -> float | None:
    """Return a call's cost in dollars, as OpenRouter reports it in `usage`, or None if the cost is unknown.

    If the user gave OpenRouter their own API key for the model's provider, the result includes that provider's charge.
    """
    cost = usage.get("cost")
    if not isinstance(cost, int | float):
        return None
    if not usage.get("is_byok"):
        return cost
    upstream = (usage.get("cost_details") or {}).get("upstream_inference_cost")
    return cost + upstream if upstream else None
