"""Where each instrumentation puts what was said, and what each provider calls the pieces of a message."""

from .. import names

SYSTEM_INSTRUCTIONS = "gen_ai.system_instructions"

# What a span took in and gave out. The first that a span has goes in its `input` or `output` column.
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
    "gen_ai.retrieval.query.text",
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
    "gen_ai.retrieval.documents",
)

# Other attributes that hold message text.
CONTENT_PREFIXES = (
    SYSTEM_INSTRUCTIONS,
    "gen_ai.completion.",
    *(f"gen_ai.prompt.{digit}" for digit in range(10)),
    *("llm.input_messages.", "llm.output_messages.", "llm.prompts", "llm.choices", "llm.function_call"),
    *("llm.invocation_parameters", "llm.prompt_template.variables", "traceloop.prompt.template_variables"),
    *("retrieval.documents.", "reranker.input_documents.", "reranker.output_documents.", "reranker.query"),
    *("embedding.embeddings.", "ai.value", "ai.embedding", "ai.response.toolCalls", "ai.response.reasoning"),
    *("pydantic_ai.all_messages", "model_request_parameters", "all_messages_events", "system_prompt"),
    "gcp.vertex.agent.data",
    names.VARIABLES,
)

# Attributes that are made for messages, and so are tried before INPUTS and OUTPUTS. One that ends in a dot is spread
# over many attributes, as in `llm.input_messages.0.message.role`.
INPUT_LISTS = (names.INPUT_MESSAGES, "llm.input_messages.", "gen_ai.prompt.")
OUTPUT_LISTS = (names.OUTPUT_MESSAGES, "llm.output_messages.", "gen_ai.completion.")
TOOL_LISTS = (names.TOOL_DEFINITIONS, "llm.tools.", "llm.request.functions.", "ai.prompt.tools", "mlflow.chat.tools")
ANSWER_FIELDS = {"ai.response.text": "content", "ai.response.object": "content", "ai.response.toolCalls": "tool_calls"}

# Events, of a span or in logs. The attributes of the first kind are read as if they were the span's own.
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

# A part says what it is by its `type`, or else by the field that holds it.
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
