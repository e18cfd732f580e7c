"""The attribute names that each instrumentation uses for a span's content and its typed columns, such as the model.

If a span has several attributes for one column, the first one listed wins. Token counts are in `usage_tables.py`.
"""

import re

from .. import names
from ..span import LOG

_LANGFUSE = "langfuse.observation."

# The first attribute whose value is listed gives a span's kind. Values are compared in lower case.
_KIND_WORDS = {
    "llm": ("llm", "chat_model", "generation"),
    "tool": ("tool",),
    "agent": ("agent",),
    "retrieval": ("retriever", "reranker"),
    "embedding": ("embedding",),
    "chain": ("chain", "workflow", "task", "span"),
    "other": ("prompt", "parser"),
}
KINDS: dict[str, dict[str, tuple[str, ...]]] = {
    "openinference.span.kind": _KIND_WORDS,
    "langsmith.span.kind": _KIND_WORDS,  # its exporter calls a prompt template `chat`, and a retriever `embeddings`
    names.OPERATION: {
        "llm": ("chat", "generate_content", "text_completion"),
        "tool": ("execute_tool",),
        "agent": ("invoke_agent", "create_agent"),
        "retrieval": ("retrieval", "vector_db_retrieve"),
        "embedding": ("embeddings", "embedding", "aembedding"),
        "chain": ("invoke_workflow", "execute_event_loop_cycle", "agent_step"),
    },
    "traceloop.span.kind": _KIND_WORDS,
    "llm.request.type": {
        "llm": ("chat", "completion"),
        "embedding": ("embedding", "aembedding"),
        "retrieval": ("rerank",),
    },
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
    "span.type": {"llm": ("llm_request",)},  # Claude Code
}

# Older formats have no attribute for the kind. The first of these attributes that is present implies one.
KIND_BY_PRESENCE = {
    names.LOG_PLACE: LOG,
    names.TOOL: "tool",
    "agent_name": "agent",
    names.REQUEST_MODEL: "llm",
    names.RESPONSE_MODEL: "llm",
}

# Under an application's span, this is the only span that LiteLLM makes for each call.
KIND_BY_NAME = {"raw_gen_ai_request": "llm"}

# A span is not a model call if its name or operation matches this and it has no output tokens.
NOT_CALLS = re.compile(
    r"(count|compute)_?tokens|input_tokens\.count|PromptTemplate\b|\._prepare_chat_with_tools", re.IGNORECASE
)

# TEXTS, COUNTS, AMOUNTS and FLAGS map a column to the attributes that can fill it, by the column's type.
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
    "span_release": (names.RELEASE, "langfuse.release"),
    "error_type": (names.ERROR_TYPE,),
    "status": (names.STATUS,),
    "step": (names.STEP,),
    "saving": (names.SAVING,),
    "purpose": (names.PURPOSE,),
    "run": (names.RUN,),
    "case": (names.CASE,),
}

# The attributes of a resource that fill `release`. In a trace, a `span_release` takes precedence over them.
RELEASES = (
    *TEXTS["span_release"],
    "service.version",
    names.COMMIT,
    "vcs.repository.ref.revision",
    "vcs.ref.head.name",
    "vcs.repository.ref.name",
)

BARE_MODEL = "model"  # read only on a model span that has no other attribute for the model

COUNTS: dict[str, tuple[str, ...]] = {"trial": (names.TRIAL,)}  # token counts are in `usage_tables`

AMOUNTS: dict[str, tuple[str, ...]] = {
    "billed_usd": (names.BILLED_USD,),
    "recorded_usd": (
        names.RECORDED_USD,
        "operation.cost",
        "llm.cost.total",
        "gen_ai.usage.cost",
        "gen_ai.usage.total_cost",
        "gen_ai.cost.total_cost",
        "litellm.cost.total",
        _LANGFUSE + "cost_details.total",
        "mlflow.llm.cost.total_cost",
    ),
    "first_token_seconds": ("gen_ai.response.time_to_first_chunk", "gen_ai.client.operation.time_to_first_chunk"),
    "first_token_ms": ("ai.response.msToFirstChunk", "gen_ai.server.time_to_first_token"),
}

FLAGS: dict[str, tuple[str, ...]] = {"usage_estimated": (names.USAGE_ESTIMATED,)}

# Attributes that hold a JSON object. Its fields are read as `attribute.field`.
NESTED = (
    "metadata",
    _LANGFUSE + "cost_details",
    "mlflow.llm.cost",
    "mlflow.linkedPrompts",
)

# On a span with one of these attributes, every value is JSON-encoded, including strings.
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

# Fallbacks for the time to the first token: these span events, and the timestamp attribute below. The earliest is used.
FIRST_TOKEN_EVENTS = ("First Token Stream Event", "gen_ai.content.completion.chunk", "llm.content.completion.chunk")
FIRST_TOKEN_MOMENT = _LANGFUSE + "completion_start_time"

# The fallback for the name of a tool or an agent.
ENTITY_NAME = "traceloop.entity.name"

# A tool span with this name summarizes parallel calls, and is not itself a call.
MERGED_TOOLS = "(merged tools)"

# Frameworks that put their own name where the model's provider belongs.
NOT_PROVIDERS = frozenset({"strands-agents", "gcp.vertex.agent", "langchain", "openai_agents"})


# The rest of this file is about content: where it is stored, and what each provider calls the parts of a message.

SYSTEM_INSTRUCTIONS = "gen_ai.system_instructions"

# A span's input and output. The first attribute that is present fills the `input` or `output` column.
INPUTS = (
    names.TOOL_ARGUMENTS,
    names.INPUT,
    names.INPUT_MESSAGES,
    "traceloop.entity.input",
    "ai.prompt.messages",
    "ai.prompt",
    "ai.toolCall.args",
    "langfuse.observation.input",
    "langfuse.trace.input",
    "mlflow.spanInputs",
    "tool_arguments",
    "gcp.vertex.agent.tool_call_args",
    "gcp.vertex.agent.llm_request",
    "gen_ai.prompt",
    names.RETRIEVAL_QUERY,
)
OUTPUTS = (
    names.TOOL_RESULT,
    names.OUTPUT,
    names.OUTPUT_MESSAGES,
    "traceloop.entity.output",
    "ai.response.text",
    "ai.response.object",
    "ai.toolCall.result",
    "langfuse.observation.output",
    "langfuse.trace.output",
    "mlflow.spanOutputs",
    "tool_response",
    "final_result",
    "gcp.vertex.agent.tool_response",
    "gcp.vertex.agent.llm_response",
    "gen_ai.completion",
    names.RETRIEVAL_DOCUMENTS,
)

# Other attributes that hold message text.
CONTENT_PREFIXES = (
    SYSTEM_INSTRUCTIONS,
    "gen_ai.completion.",
    *(f"gen_ai.prompt.{digit}" for digit in range(10)),
    *("llm.input_messages.", "llm.output_messages.", "llm.prompts", "llm.choices", "llm.function_call"),
    *("llm.invocation_parameters", "llm.prompt_template.variables", "traceloop.prompt.template_variables"),
    *("retrieval.documents.", "reranker.input_documents.", "reranker.output_documents.", "reranker.query"),
    *("ai.documents", "ai.ranking"),
    *("embedding.embeddings.", "ai.value", "ai.embedding", "ai.response.toolCalls", "ai.response.reasoning"),
    *("pydantic_ai.all_messages", "model_request_parameters", "all_messages_events", "system_prompt"),
    "gcp.vertex.agent.data",
    names.VARIABLES,
    names.REPLY,
)

# Attributes for lists of messages, which are tried before INPUTS and OUTPUTS. A name that ends in a dot is flattened
# into many attributes, as in `llm.input_messages.0.message.role`.
INPUT_LISTS = (names.INPUT_MESSAGES, "llm.input_messages.", "gen_ai.prompt.")
OUTPUT_LISTS = (names.OUTPUT_MESSAGES, "llm.output_messages.", "gen_ai.completion.")
TOOL_LISTS = (names.TOOL_DEFINITIONS, "llm.tools.", "llm.request.functions.", "ai.prompt.tools", "mlflow.chat.tools")
ANSWER_FIELDS = {"ai.response.text": "content", "ai.response.object": "content", "ai.response.toolCalls": "tool_calls"}

# Span events and log events. The attributes of DETAIL_EVENTS are read as if they were the span's own.
DETAIL_EVENTS = ("gen_ai.client.inference.operation.details", "gen_ai.content.prompt", "gen_ai.content.completion")
INPUT_EVENTS = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}
OUTPUT_EVENT = "gen_ai.choice"

# Fields of requests, replies and messages: OpenTelemetry, OpenAI, Anthropic, Gemini, Bedrock, Vercel and LangChain.
AROUND_INPUT = ("messages", "message", "contents", "input", "prompt", "data", "kwargs")
AROUND_OUTPUT = (
    *("choices", "candidates", "generations", "message", "messages"),
    *("output", "content", "data", "kwargs", "text"),
)
AROUND_TOOLS = (
    *("tools", "config", "toolConfig", "function_declarations", "functionDeclarations"),
    *("tool", "json_schema", "function", "toolSpec"),
)
SYSTEM = ("system", "instructions", "system_instruction", "systemInstruction", "config.system_instruction")
BODY = ("parts", "content", "contents")
ROLES = {"human": "user", "ai": "assistant", "model": "assistant", "system": "system", "tool": "tool"}

# A message part's kind, by its `type` or else by the name of the field that holds it.
PART_KINDS = {
    **dict.fromkeys(("text", "input_text", "output_text"), "text"),
    **dict.fromkeys(("reasoning", "thinking", "reasoningContent"), "reasoning"),
    **dict.fromkeys(("tool_call", "tool-call", "tool_use", "toolUse", "function_call", "functionCall"), "call"),
    **dict.fromkeys(("tool_call_response", "tool-result", "tool_result", "toolResult"), "result"),
    **dict.fromkeys(("function_call_output", "function_response", "functionResponse"), "result"),
}
TEXT = ("content", "text", "thinking", "reasoningText.text", "summary")
CALL_ID = ("call_id", "tool_call_id", "toolCallId", "tool_use_id", "toolUseId", "id")
CALL_NAME = ("function.name", "name", "toolName")
CALL_ARGUMENTS = ("function.arguments", "arguments", "args", "input")
CALL_RESULT = ("response", "result", "output.value", "output", "content")
TOOL_SCHEMA = (
    *("parameters", "parameters_json_schema", "parametersJsonSchema"),
    *("input_schema", "inputSchema.json", "inputSchema"),
)
