"""Where each instrumentation puts a call's usage, what it calls each count, and which counts its totals leave out."""

import re
from typing import NamedTuple

from .. import names

# A JSON copy of a span's usage fields, added if redaction or the removal of content would change them.
KEPT = "checkrein.usage.kept"
INEXACT = "checkrein.usage.inexact"  # the harness's own reasons why a call's usage is inexact

LANGFUSE = "langfuse.observation.usage_details"
MLFLOW = "mlflow.chat.tokenUsage"
VERCEL = "ai.response.providerMetadata"
PYDANTIC_AI = "gen_ai.usage.details"

# Every attribute under one of these is usage. Where several give one count, the first wins.
NAMESPACES = (
    *("gen_ai.usage", "checkrein.usage", "llm.token_count", "llm.usage", "ai.usage", "anthropic.usage"),
    *(LANGFUSE, MLFLOW, PYDANTIC_AI),
)

# A count is identified by the words of its name, in any order and case: `cache_read.input_tokens` and
# `inputTokenDetails.cacheReadTokens` are one count. A name with any other word is not read, and makes the call inexact.
FILLER_WORDS = frozenset({"token", "tokens", "count", "num", "details", "modality", "media"})
SYNONYMS = {
    "prompt": "input",
    **dict.fromkeys(("completion", "candidates"), "output"),
    "cached": "cache",
    "hit": "read",
    "creation": "write",
    **dict.fromkeys(("thinking", "thoughts"), "reasoning"),
    **dict.fromkeys(("video", "document"), "text"),  # Gemini bills these as text
    "searches": "search",
}
MODALITY_NUMBERS = {"1": "text", "2": "image", "3": "video", "4": "audio", "5": "document"}  # Vertex AI's
TIER_WORDS = frozenset({"flex", "priority"})  # LangChain puts the tier in the names of the counts

# Each count, and the sets of words that name it. A word with a question mark is optional.
COUNTS: dict[str, tuple[str, ...]] = {
    "input_tokens": ("input",),
    "output_tokens": ("output",),
    "cache_read_tokens": ("input? cache read?", "cache content"),
    "cache_write_tokens": ("input? cache write",),
    "cache_write_1h_tokens": ("input? cache? write? ephemeral? 1h", "input cache write above 1hr"),
    "reasoning_tokens": ("output? reasoning",),
    "input_audio_tokens": ("input audio",),
    "cache_audio_read_tokens": ("input? cache read? audio",),
    "output_audio_tokens": ("output audio",),
    "input_image_tokens": ("input image",),
    "output_image_tokens": ("output image",),
    "web_searches": ("input? server? tool? use? web search requests?", "web search call"),
    "file_searches": ("file search call?",),
    # These are not columns. They complete or check the counts above.
    "total": ("total",),
    "uncached": ("input no cache", "input cache miss"),
    "cache_write_5m": ("input? cache? write? ephemeral? 5m",),
    "cache_text": ("input? cache read? text",),
    "cache_image": ("input? cache read? image",),
    "tool_input": ("tool use input",),
    "output_text": ("output text",),
}
# Names to ignore: sub-counts that have no price of their own, and numbers that are not counts, such as timings.
NOT_BILLED = (
    *("input text", "tool use input text", "input cache write ttl 30m"),
    *("output? accepted prediction", "output? rejected prediction", "server? tool? use? web fetch requests"),
    *("queue time", "input time", "output time", "total time", "is byok"),
)
# Also ignored: costs, and Anthropic's counts for each message iteration within one reply, which the reply's totals
# already include. The totals omit a compaction iteration, so its counts do not match this.
NOT_COUNTS = re.compile(r"(^|[._])costs?($|[._A-Z])|iterations\.(fallback_)?message\.")
EXACT_NAMES = {  # names that do not say whether they count input or output
    "ai.usage.tokens": "input_tokens",
    PYDANTIC_AI + ".audio_tokens": "output_audio_tokens",
    PYDANTIC_AI + ".text_tokens": "output_text",
}

# A number whose name matches this is treated as usage, anywhere on a model span.
USAGE_LIKE = re.compile(r"tokens|token_?count|(^|[._])usage[._]", re.IGNORECASE)
NOT_USAGE_LIKE = re.compile(
    r"max|min_|limit|budget|remaining|estimat|threshold|per_?sec|aggregated|(^|\.)(request|settings)\.|^checkrein\.",
    re.IGNORECASE,
)

# If a provider's usage object has a name from each of these two sets, its input count excludes the cached tokens.
UNCACHED_INPUT_NAMES = frozenset({"input_tokens", "inputTokens"})
CACHE_BESIDE_INPUT_NAMES = frozenset(
    {"cache_read_input_tokens", "cache_creation_input_tokens", "cacheReadInputTokens", "cacheWriteInputTokens"}
)
ALWAYS_WHOLE_INPUT = ("gen_ai.usage", MLFLOW)  # these borrow Anthropic's names, but not its way of counting


class Sender(NamedTuple):
    """Conditions that identify an instrumentation's spans. A span must meet all of them."""

    scope: tuple[str, ...] = ("",)  # prefixes of the instrumentation scope's name
    has: str = ""  # a prefix that some attribute's name must have
    lacks: str | None = None  # a prefix that no attribute's name may have
    model: re.Pattern[str] = re.compile("")  # searched for in `provider/model`


_OTEL = "opentelemetry.instrumentation."
CLAUDE_CODE = Sender(scope=("com.anthropic.claude_code",))
BARE_NAMES = (CLAUDE_CODE,)  # their counts are in no namespace
# (attribute, value, count, subcount): if the attribute has that value, all of the count belongs to the subcount.
IMPLIED_COUNTS = (("cache_ttl", "1h", "cache_creation_tokens", "cache_creation_1h_tokens"),)  # Claude Code
CACHE_OUTSIDE_INPUT = (
    CLAUDE_CODE._replace(lacks=names.INPUT_TOKENS),  # its later versions also give the whole input under that name
    Sender(scope=tuple(_OTEL + name for name in ("botocore", "aiobotocore", "bedrock", "genai.bedrock"))),
    # Vercel AI before version 6 passes on each provider's own count.
    Sender(
        has="ai.operationId",
        lacks="ai.usage.inputTokenDetails.",
        model=re.compile(r"^[^/]*(anthropic|bedrock)|^gateway/anthropic/", re.IGNORECASE),
    ),
)
# These models leave thinking out of the output count, so any excess of the total over its parts is thinking.
THINKING_OUTSIDE_OUTPUT = re.compile(r"gemini|grok", re.IGNORECASE)


class Omission(NamedTuple):
    """A billed token count that an instrumentation is known to omit or get wrong. The affected calls are inexact."""

    reason: str
    sender: Sender
    unless: tuple[str, ...] = ()  # a span that has any of these counts is not affected
    where: tuple[str, tuple[object, ...]] | None = None  # an attribute, and the values of it that are affected
    smallest_input: int = 0


_CLAUDE = re.compile("claude")
_CACHE_COUNTS = ("cache_read_tokens", "cache_write_tokens")
_NO_CACHE = "cache not reported"
OMISSIONS = (
    Omission(
        "thinking not reported",
        Sender(
            scope=(_OTEL + "openai_v2", _OTEL + "genai.openai"),
            model=re.compile(r"gemini-(?!1\.|2\.0|embed)|grok-(?!2|.*non-reasoning)", re.IGNORECASE),
        ),
        unless=("reasoning_tokens", "total"),
    ),
    Omission(
        _NO_CACHE,
        Sender(scope=(_OTEL + "botocore", _OTEL + "aiobotocore"), model=_CLAUDE),
        unless=_CACHE_COUNTS,
        where=("rpc.method", ("InvokeModel", "InvokeModelWithResponseStream")),
    ),
    # For this sender, only InvokeModel spans have a response id.
    Omission(_NO_CACHE, Sender(scope=(_OTEL + "bedrock",), has=names.RESPONSE_ID, model=_CLAUDE), unless=_CACHE_COUNTS),
    # Vercel AI 5 reports cache reads only for streams, and OpenAI caches long prompts automatically.
    *(
        Omission(
            _NO_CACHE,
            Sender(has=mark, lacks="ai.usage.inputToken", model=re.compile(r"^(openai|azure)\.(chat|responses)/")),
            unless=("cache_read_tokens",),
            smallest_input=1024,
        )
        for mark in (VERCEL, KEPT)
    ),
    # This sender adds the count at a stream's start to the final count, which already includes it.
    Omission(
        "output partly counted twice", Sender(scope=(_OTEL + "anthropic",)), where=("gen_ai.is_streaming", (True,))
    ),
)
USAGE_REMOVED = "usage removed with the content"
# Reasons for an inexact cost that another sender's report of the same call can resolve.
SENDER_GAPS = frozenset((USAGE_REMOVED, *(omission.reason for omission in OMISSIONS)))

# These senders put some usage only in their content, so it is lost if the content was removed without `KEPT`.
USAGE_IN_CONTENT = (Sender(has="openinference.span.kind"), Sender(has="ai.operationId"), Sender(scope=("langsmith",)))

# Attributes whose value is a whole usage object, as JSON or as a Python repr. An attribute in a usage namespace is
# also read that way if its name ends in `details`.
OBJECTS = (LANGFUSE, MLFLOW, "gen_ai.usage", "ai.usage")
METADATA_OBJECTS = ("metadata.usage_object", "langsmith.metadata.usage_metadata")  # other spans may inherit these

# Attributes that may hold a provider's reply, the paths to the reply within them, and the names of its usage objects.
REPLIES = (
    *(names.OUTPUT, "gen_ai.completion", "mlflow.spanOutputs", "langfuse.observation.output"),
    "gcp.vertex.agent.llm_response",
)
_GENERATION = ("generations", 0, 0)
REPLY_PLACES: tuple[tuple[str | int, ...], ...] = (
    (),
    ("llm_output",),
    (*_GENERATION, "generation_info"),
    (*_GENERATION, "message", "kwargs"),
    (*_GENERATION, "message", "kwargs", "response_metadata"),
)
REPLY_OBJECTS = ("usage", "token_usage", "usage_metadata", "usageMetadata")
# Tools that the provider runs, such as web search, may appear only as items in these lists of a reply. The items are
# counted by their `type`.
REPLY_LISTS = ("output", "content", "candidates")
BILLED_ITEMS = frozenset({"web_search_call", "file_search_call", "code_interpreter_call", "image_generation_call"})
FREE_ACTIONS = ("open_page", "find", "find_in_page")
GROUNDING = (("groundingMetadata", "webSearchQueries"), ("grounding_metadata", "web_search_queries"))

# Other attributes that hold JSON, with the fields of it that are read.
SETTINGS = ("service_tier", "serviceTier", "traffic_type", "trafficType", "speed", "inference_geo")
REQUESTS = ("llm.invocation_parameters", "langfuse.observation.model.parameters")
FIELDS = {
    "metadata": ("server_tool_use", "usage_iterations"),
    "hidden_params": ("usage_object",),  # LiteLLM
    **dict.fromkeys(REQUESTS, SETTINGS),
}
LIST_LABELS = ("modality", "ttl", "type")  # a list item in a usage object is named by the first of these it has

BILLED_TIERS = tuple(f"{start}.response.service_tier" for start in ("openai", "gen_ai.openai", "gen_ai", "anthropic"))
# Request parameters that some senders write with no prefix, by the attribute that identifies the sender.
BARE_SETTINGS = {"mlflow.spanType": ("service_tier", "speed"), "span.type": ("speed",)}
REQUESTED_TIERS = tuple(f"{start}.request.service_tier" for start in ("openai", "gen_ai.openai", "gen_ai", "anthropic"))
# These hold nothing but usage, so neither redaction nor the removal of content touches them.
ATTRIBUTES = (KEPT, INEXACT, LANGFUSE, MLFLOW, *BILLED_TIERS, *REQUESTED_TIERS)
TIER_SPELLINGS = {
    "auto": None,
    "standard_only": "standard",
    "on_demand_flex": "flex",
    "on_demand_priority": "priority",
}
FAST = "fast"  # the one speed that is a tier
SURCHARGED_REGIONS = ("us",)  # values of `inference_geo`

# The fields of a reply that hold the cost charged by a gateway.
REPLY_COSTS = ("usage.cost", "gateway.cost")
OWN_KEY = "is_byok"  # beside such a cost, this says that the cost is only the gateway's fee
FREE_MARKS = ("litellm.cache_hit",)  # a gateway answered from its own cache
