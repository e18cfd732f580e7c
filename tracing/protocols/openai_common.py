"""What OpenAI's three protocols share: Azure's deployments, and the cost that OpenRouter adds to the usage."""

import re
from urllib.parse import quote, unquote

from .base import Body, WireProtocol

_DEPLOYMENT = re.compile(r"(?<=/openai/deployments/)[^/?]+")


class OpenAIProtocol(WireProtocol):
    """A protocol that names the model in the body, and at Azure in the URL too."""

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
    """Return the dollars that OpenRouter reports for a call, or None if they are unknown.

    When the user brings their own key, the upstream provider's charge is added.
    """
    cost = usage.get("cost")
    if not isinstance(cost, int | float):
        return None
    if not usage.get("is_byok"):
        return cost
    upstream = (usage.get("cost_details") or {}).get("upstream_inference_cost")
    return cost + upstream if upstream else None
