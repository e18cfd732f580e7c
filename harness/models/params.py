"""Carry a prompt's parameters over to a model that they were not written for, such as a fallback elsewhere."""

from typing import Any

from ...core.warning import warn_once
from .base import Model

_BOTH = "max_tokens max_completion_tokens stop stop_sequences parallel_tool_calls stream "
_TAKEN_BY = {
    "anthropic": (_BOTH + "cache_control inference_geo output_config speed system thinking").split(),
    "openai": (
        _BOTH + "frequency_penalty logit_bias logprobs presence_penalty prompt_cache_key prompt_cache_retention "
        "reasoning_effort response_format safety_identifier seed store stream_options temperature top_logprobs top_p "
        "user verbosity"
    ).split(),
}
_IN_ANOTHER_FORM = ("metadata", "service_tier", "tool_choice")  # both APIs have these, with different values


def translate_params(params: dict[str, Any], source: Model, model: Model) -> dict[str, Any]:
    """Keep the parameters that the model's API is known to take, under the names that it has for them."""
    taken = [*_TAKEN_BY[model.provider], *(_IN_ANOTHER_FORM if source.provider == model.provider else ())]
    if left_out := [name for name in params if name not in taken]:
        warn_once(
            f"The prompt's parameters are for {source.provider}:{source.name}, so {model.provider}:{model.name} is not "
            f"sent {', '.join(left_out)}. Give a model its own with `params=`."
        )
    renamed = {"stop_sequences": "stop"}
    if model.server == "api.openai.com":  # its reasoning models refuse `max_tokens`, which other servers need
        renamed["max_tokens"] = "max_completion_tokens"
    return {renamed.get(name, name): value for name, value in params.items() if name in taken}
