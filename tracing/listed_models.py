"""Finding a call's model in genai-prices, by its sender's names for the server, the provider and the model."""

import re
from collections.abc import Iterator

from genai_prices import types
from genai_prices.data_snapshot import find_provider_by_id, get_snapshot

from .prices import PriceKey

Listed = tuple[types.Provider, types.ModelInfo]

# By the first word of a provider's name.
_PROVIDER_IDS = {"x": "x-ai", "az": "azure", "azure": "azure", "togetherai": "together", "zhipu": "zhipuai"}
# These name the client, which can call any server.
_CLIENTS = re.compile(r"(openai|anthropic|litellm|langchain)|$")
_SELF_HOSTED = re.compile(r"ollama|vllm|sglang|llama[._-]?(cpp|file)|lm[_-]?studio")
_LOCAL_MODEL = re.compile(r":(latest|(\d+x|e)?[\d.]+[bm]|q\d)([-_][\w.-]*)?$|gguf")  # an Ollama tag, or a weights file
_BEDROCK_MODEL = re.compile(r"^([a-z-]+\.)?(anthropic|amazon|meta|mistral|cohere)\.")
# Nobody else can serve these models, so an unknown server that answers with one is a proxy.
_CLOSED_MODEL = re.compile(
    r"(^|[/:.])(gpt-(?!oss)|chatgpt|o\d|text-(multilingual-)?embedding|embed-(english|multilingual|v\d)|claude|gemini|grok)"
)
_GOOGLE_PATH = re.compile(r"^(.*publishers/[^/]+/)?models/")
_PATH_START = re.compile(r"(?<=[\w)])/")  # within the pattern of a provider's address


def find_listed_model(priced: PriceKey) -> Listed | None:
    for given in filter(None, (priced.model, priced.request_model)):
        for model, provider_id in _places_to_look(_GOOGLE_PATH.sub("", given.lower()), priced):
            if found := _look_up(model, provider_id):
                return found
    return None


def _look_up(model: str, provider_id: str | None) -> Listed | None:
    try:
        return get_snapshot().find_provider_model(model, None, provider_id, None)
    except LookupError:
        return None


def _places_to_look(model: str, priced: PriceKey) -> Iterator[tuple[str, str | None]]:
    """The server knows best who bills: the provider's name is an instrumentation's guess."""
    provider, is_closed = (priced.provider or "").lower(), bool(_CLOSED_MODEL.search(model))
    if priced.server:
        if hosts := _providers_at(priced.server):
            yield from _on_host(model, hosts, provider)
            return
        if provider.partition(".")[0] in ("", "openai") and not is_closed:
            return
    prefix, _, rest = model.partition("/")
    if _SELF_HOSTED.search(provider) or (rest and _SELF_HOSTED.search(prefix)):
        return
    if _LOCAL_MODEL.search(model) and not is_closed:
        return
    if provider_id := _provider_id(provider):
        yield model, provider_id
        if rest and _provider_id(prefix) == provider_id:
            yield rest, provider_id
    if _BEDROCK_MODEL.match(model):
        yield model, "aws"
    elif is_closed or _CLIENTS.match(provider):  # any other provider has prices of its own for an open model
        if rest and (named := _provider_id(prefix)):
            yield _GOOGLE_PATH.sub("", rest), named
        if "distill" not in model:  # which bears the name of a maker that does not serve it
            yield model, None
        if is_closed:
            yield from ((model, maker) for maker in ("openai", "google", "cohere"))


def _provider_id(name: str) -> str | None:
    """Resolve a name such as `groq.chat` or `azure.ai.inference`."""
    first, providers = re.split(r"[._-]", name)[0], get_snapshot().providers
    spellings = (_PROVIDER_IDS.get(first, name), name.partition(".")[0], name.partition("_")[0])
    return next((found.id for each in spellings if (found := find_provider_by_id(providers, each))), None)


def _providers_at(server: str) -> list[types.Provider]:
    """Most spans name only the host, so a provider whose address has a path is matched without it."""
    url, providers = server if "://" in server else f"https://{server}", get_snapshot().providers
    if whole := next((each for each in providers if re.match(each.api_pattern, url)), None):
        return [whole]
    return [each for each in providers if re.match(_PATH_START.split(each.api_pattern)[0], url)]


def _on_host(model: str, hosts: list[types.Provider], provider: str) -> Iterator[tuple[str, str]]:
    """Hugging Face's router serves many providers, of which `model:provider` picks one."""
    if len(hosts) > 1:
        model, _, route = model.partition(":")
        named = [host for host in hosts if host.id.endswith(f"_{route}") or host.id == _provider_id(provider)]
        hosts = [host for host in (named if named or route else hosts) if _look_up(model, host.id)]
    if len(hosts) == 1:
        yield model, hosts[0].id
