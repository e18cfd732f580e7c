"""What each instrumentation calls each fact. A span may have several names for one: the first wins, none are added."""

from .. import names
from ..span import LOG

_LANGFUSE = "langfuse.observation."
_LANGFUSE_USAGE = _LANGFUSE + "usage_details."
_MLFLOW_USAGE = "mlflow.chat.tokenUsage."

# The first attribute whose value is listed gives a span's kind. Values are compared in lower case.
_KIND_WORDS = {
    "llm": ("llm", "chat_model", "generation"),
    "tool": ("tool",),
    "agent": ("agent",),
    "retrieval": ("retriever", "reranker"),
    "embedding": ("embedding",),
    "chain": ("chain", "workflow", "task", "span"),
}
KINDS: dict[str, dict[str, tuple[str, ...]]] = {
    "openinference.span.kind": _KIND_WORDS,
    names.OPERATION: {
        "llm": ("chat", "generate_content", "text_completion"),
        "tool": ("execute_tool",),
        "agent": ("invoke_agent", "create_agent"),
        "retrieval": ("retrieval",),
        "embedding": ("embeddings",),
        "chain": ("invoke_workflow", "execute_event_loop_cycle", "agent_step"),
    },
    "traceloop.span.kind": _KIND_WORDS,
    "llm.request.type": {"llm": ("chat", "completion"), "embedding": ("embedding",), "retrieval": ("rerank",)},
    "ai.operationId": {
        "llm": (
            "ai.generatetext.dogenerate",
            "ai.streamtext.dostream",
            "ai.generateobject.dogenerate",
            "ai.streamobject.dostream",
        ),
        "tool": ("ai.toolcall",),
        "embedding": ("ai.embed.doembed", "ai.embedmany.doembed"),
        "chain": (
            "ai.generatetext",
            "ai.streamtext",
            "ai.generateobject",
            "ai.streamobject",
            "ai.embed",
            "ai.embedmany",
        ),
    },
    _LANGFUSE + "type": _KIND_WORDS,
    "mlflow.spanType": _KIND_WORDS,
}

# Older formats name no kind. The first of these attributes that such a span has gives it one.
KIND_BY_PRESENCE = {
    names.LOG_PLACE: LOG,
    names.TOOL: "tool",
    "agent_name": "agent",
    names.REQUEST_MODEL: "llm",
    names.RESPONSE_MODEL: "llm",
}

TEXTS: dict[str, tuple[str, ...]] = {
    "provider": (
        names.PROVIDER,
        "llm.provider",
        "ai.model.provider",
        "gen_ai.system",
        "llm.system",
        "mlflow.llm.provider",
        "metadata.ls_provider",
    ),
    "request_model": (
        names.REQUEST_MODEL,
        "llm.request.model_name",
        "llm.model_name",
        "embedding.model_name",
        "ai.model.id",
        _LANGFUSE + "model.name",
        "mlflow.llm.model",
    ),
    "model": (names.RESPONSE_MODEL, "llm.response.model_name", "llm.model_name", "ai.response.model"),
    "server": (names.SERVER, "gen_ai.openai.api_base", "openai.api_base"),
    "response_id": (names.RESPONSE_ID, "ai.response.id"),
    "service_tier": (names.SERVICE_TIER, "gen_ai.openai.response.service_tier", "gen_ai.response.service_tier"),
    "tool": (names.TOOL, "tool.name", "ai.toolCall.name"),
    "tool_call_id": (names.TOOL_CALL_ID, "tool.id", "tool_call.id", "ai.toolCall.id", "metadata.lc_tool_call_id"),
    "agent": (names.AGENT, "agent.name", "agent_name", "ai.telemetry.functionId"),
    "user": (
        names.USER,
        "langfuse.user.id",
        "traceloop.association.properties.user_id",
        "ai.telemetry.metadata.userId",
        "ai.telemetry.metadata.user_id",
        "gen_ai.user",
        "llm.user",
        "mlflow.trace.user",
        "metadata.user_id",
        "enduser.id",
    ),
    "conversation": (
        names.CONVERSATION,
        "session.id",
        "langfuse.session.id",
        "traceloop.association.properties.session_id",
        "ai.telemetry.metadata.sessionId",
        "ai.telemetry.metadata.session_id",
        "gcp.vertex.agent.session_id",
        "mlflow.trace.session",
        "traceloop.association.properties.thread_id",
        "metadata.session_id",
        "metadata.thread_id",
    ),
    "prompt_name": (
        names.PROMPT_NAME,
        "prompt.id",
        "traceloop.prompt.key",
        _LANGFUSE + "prompt.name",
        "mlflow.linkedPrompts.0.name",
    ),
    "prompt_version": (
        names.PROMPT_VERSION,
        "llm.prompt_template.version",
        "traceloop.prompt.version",
        _LANGFUSE + "prompt.version",
        "mlflow.linkedPrompts.0.version",
    ),
    "env": (names.ENV, "deployment.environment", "langfuse.environment"),
    "error_type": (names.ERROR_TYPE,),
    "status": (names.STATUS,),
    "step": (names.STEP,),
    "saving": (names.SAVING,),
    "purpose": (names.PURPOSE,),
    "run": (names.RUN,),
    "case": (names.CASE,),
}

COUNTS: dict[str, tuple[str, ...]] = {
    "input_tokens": (
        names.INPUT_TOKENS,
        "gen_ai.usage.prompt_tokens",
        "llm.token_count.prompt",
        "ai.usage.inputTokens",
        "ai.usage.promptTokens",
        "ai.usage.tokens",
        _LANGFUSE_USAGE + "input",
        _LANGFUSE_USAGE + "prompt_tokens",
        _LANGFUSE_USAGE + "input_tokens",
        _MLFLOW_USAGE + "input_tokens",
    ),
    "output_tokens": (
        names.OUTPUT_TOKENS,
        "gen_ai.usage.completion_tokens",
        "llm.token_count.completion",
        "ai.usage.outputTokens",
        "ai.usage.completionTokens",
        _LANGFUSE_USAGE + "output",
        _LANGFUSE_USAGE + "completion_tokens",
        _LANGFUSE_USAGE + "output_tokens",
        _MLFLOW_USAGE + "output_tokens",
    ),
    "cache_read_tokens": (
        names.CACHE_READ_TOKENS,
        "gen_ai.usage.cache_read_input_tokens",
        "gen_ai.usage.details.cache_read_tokens",
        "llm.token_count.prompt_details.cache_read",
        "ai.usage.inputTokenDetails.cacheReadTokens",
        "ai.usage.cachedInputTokens",
        _LANGFUSE_USAGE + "input_cache_read",
        _LANGFUSE_USAGE + "input_cached_tokens",
        _LANGFUSE_USAGE + "cache_read_input_tokens",
        _LANGFUSE_USAGE + "prompt_tokens_details.cached_tokens",
        _LANGFUSE_USAGE + "input_tokens_details.cached_tokens",
        _MLFLOW_USAGE + "cache_read_input_tokens",
    ),
    "cache_write_tokens": (
        names.CACHE_WRITE_TOKENS,
        names.CACHE_CREATION_TOKENS,
        "gen_ai.usage.cache_creation_input_tokens",
        "gen_ai.usage.cache_write_input_tokens",
        "gen_ai.usage.details.cache_write_tokens",
        "llm.token_count.prompt_details.cache_write",
        "ai.usage.inputTokenDetails.cacheWriteTokens",
        _LANGFUSE_USAGE + "input_cache_creation",
        _LANGFUSE_USAGE + "cache_creation_input_tokens",
        _LANGFUSE_USAGE + "prompt_tokens_details.cache_write_tokens",
        _LANGFUSE_USAGE + "input_tokens_details.cache_write_tokens",
        _MLFLOW_USAGE + "cache_creation_input_tokens",
    ),
    "cache_write_1h_tokens": (names.CACHE_WRITE_1H_TOKENS, _MLFLOW_USAGE + "cache_creation_input_tokens_above_1hr"),
    "reasoning_tokens": (
        names.REASONING_TOKENS,
        "gen_ai.usage.reasoning_tokens",
        "gen_ai.usage.details.reasoning_tokens",
        "llm.usage.reasoning_tokens",
        "llm.token_count.completion_details.reasoning",
        "ai.usage.outputTokenDetails.reasoningTokens",
        "ai.usage.reasoningTokens",
        _LANGFUSE_USAGE + "output_reasoning",
        _LANGFUSE_USAGE + "output_reasoning_tokens",
        _LANGFUSE_USAGE + "completion_tokens_details.reasoning_tokens",
        _LANGFUSE_USAGE + "output_tokens_details.reasoning_tokens",
    ),
    "trial": (names.TRIAL,),
}

AMOUNTS: dict[str, tuple[str, ...]] = {
    "billed_usd": (names.BILLED_USD,),
    "recorded_usd": (
        names.RECORDED_USD,
        "operation.cost",
        "llm.cost.total",
        "gen_ai.usage.cost",
        _LANGFUSE + "cost_details.total",
        "mlflow.llm.cost.total_cost",
    ),
    "first_token_seconds": ("gen_ai.response.time_to_first_chunk", "gen_ai.client.operation.time_to_first_chunk"),
    "first_token_ms": ("ai.response.msToFirstChunk", "gen_ai.server.time_to_first_token"),
}

FLAGS: dict[str, tuple[str, ...]] = {"usage_estimated": (names.USAGE_ESTIMATED,)}

# Totals that leave out their details, which are added back.
EXCLUSIVE_TOTALS = {
    _LANGFUSE_USAGE + "input": ("input_tokens", ("cache_read_tokens", "cache_write_tokens")),
    _LANGFUSE_USAGE + "output": ("output_tokens", ("reasoning_tokens",)),
}

# Attributes that hold a JSON object. Its fields are read as `attribute.field`.
NESTED = (
    "metadata",
    _LANGFUSE + "usage_details",
    _LANGFUSE + "cost_details",
    "mlflow.chat.tokenUsage",
    "mlflow.llm.cost",
    "mlflow.linkedPrompts",
)

# A span with one of these has every value written as JSON, quotes and all.
JSON_ENCODED_MARKS = ("mlflow.spanType", "mlflow.traceRequestId")

METADATA_PREFIXES = (
    names.METADATA_PREFIX,
    "metadata.",
    "traceloop.association.properties.",
    "ai.telemetry.metadata.",
    "langfuse.trace.metadata.",
    _LANGFUSE + "metadata.",
)

# LangChain's own bookkeeping, which it mixes into the user's metadata.
NOT_METADATA = ("langgraph_", "ls_", "lc_", "checkpoint_")

# Where no attribute gives the time to the first token, the first of these events does, or this moment.
FIRST_TOKEN_EVENTS = ("First Token Stream Event", "gen_ai.content.completion.chunk", "llm.content.completion.chunk")
FIRST_TOKEN_MOMENT = _LANGFUSE + "completion_start_time"

# Where a span of its kind has no other name for its tool or agent.
ENTITY_NAME = "traceloop.entity.name"

# A tool span of this name sums up parallel calls, and is not one.
MERGED_TOOLS = "(merged tools)"

# Frameworks that put their own name where the model's provider belongs.
NOT_PROVIDERS = frozenset({"strands-agents", "gcp.vertex.agent", "langchain", "openai_agents"})
