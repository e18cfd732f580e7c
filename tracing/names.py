"""Attribute names that checkrein writes. The `gen_ai.*` ones follow OpenTelemetry's GenAI conventions 1.41."""

SCOPE = "checkrein"
RECORDER = "checkrein.recorder"  # the scope of the model calls that were recorded at the HTTP layer

OPERATION = "gen_ai.operation.name"
PROVIDER = "gen_ai.provider.name"
REQUEST_MODEL = "gen_ai.request.model"
RESPONSE_MODEL = "gen_ai.response.model"
RESPONSE_ID = "gen_ai.response.id"
FINISH_REASONS = "gen_ai.response.finish_reasons"
FIRST_TOKEN_SECONDS = "gen_ai.response.time_to_first_chunk"
SERVICE_TIER = "openai.response.service_tier"
REQUESTED_TIER = "openai.request.service_tier"
REQUEST_STREAM = "gen_ai.request.stream"
EMBEDDING_DIMENSIONS = "gen_ai.embeddings.dimension.count"
SERVER = "server.address"
SERVER_PORT = "server.port"
HTTP_STATUS = "http.response.status_code"
INPUT_MESSAGES = "gen_ai.input.messages"
OUTPUT_MESSAGES = "gen_ai.output.messages"
TOOL_DEFINITIONS = "gen_ai.tool.definitions"

INPUT_TOKENS = "gen_ai.usage.input_tokens"
OUTPUT_TOKENS = "gen_ai.usage.output_tokens"
CACHE_READ_TOKENS = "gen_ai.usage.cache_read.input_tokens"
CACHE_WRITE_TOKENS = "gen_ai.usage.cache_write.input_tokens"
CACHE_CREATION_TOKENS = "gen_ai.usage.cache_creation.input_tokens"  # the same number, for readers of the older name
REASONING_TOKENS = "gen_ai.usage.reasoning.output_tokens"
INPUT_AUDIO_TOKENS = "gen_ai.usage.audio.input_tokens"
CACHE_AUDIO_READ_TOKENS = "gen_ai.usage.audio.cache_read.input_tokens"
OUTPUT_AUDIO_TOKENS = "gen_ai.usage.audio.output_tokens"
INPUT_IMAGE_TOKENS = "gen_ai.usage.image.input_tokens"
OUTPUT_IMAGE_TOKENS = "gen_ai.usage.image.output_tokens"

TOOL = "gen_ai.tool.name"
TOOL_CALL_ID = "gen_ai.tool.call.id"
TOOL_ARGUMENTS = "gen_ai.tool.call.arguments"
TOOL_RESULT = "gen_ai.tool.call.result"

DATA_SOURCE = "gen_ai.data_source.id"
RETRIEVAL_QUERY = "gen_ai.retrieval.query.text"
RETRIEVAL_DOCUMENTS = "gen_ai.retrieval.documents"

AGENT = "gen_ai.agent.name"
CONVERSATION = "gen_ai.conversation.id"
PROMPT_NAME = "gen_ai.prompt.name"
PROMPT_VERSION = "gen_ai.prompt.version"
USER = "user.id"
ENV = "deployment.environment.name"
COMMIT = "vcs.ref.head.revision"
ERROR_TYPE = "error.type"

# A task's input and output may be any value. These names are OpenInference's, which other viewers show too.
INPUT = "input.value"
INPUT_TYPE = "input.mime_type"
OUTPUT = "output.value"
OUTPUT_TYPE = "output.mime_type"
JSON_TYPE = "application/json"

# checkrein's own attributes, for which the conventions have no names.
CACHE_WRITE_1H_TOKENS = "checkrein.usage.cache_write_1h_tokens"
USAGE_ESTIMATED = "checkrein.usage.estimated"
USAGE_INEXACT = "checkrein.usage.inexact"
WEB_SEARCHES = "checkrein.usage.web_searches"
FILE_SEARCHES = "checkrein.usage.file_searches"
BILLED_USD = "checkrein.cost.billed_usd"  # what the provider says it charged
RECORDED_USD = "checkrein.cost.recorded_usd"  # the cost that the sender calculated
SAVING = "checkrein.saving"  # the call that a cheaper call replaced: see cost/savings.py
CACHED = "checkrein.cached"  # on a step answered from the cache: the id of the trace that produced the answer
ROUTE = "checkrein.route"  # the rule that chose the model
RATE_WAIT_SECONDS = "checkrein.rate_wait_seconds"  # how long a rate limit delayed the call
EARLY = "checkrein.early"  # on a read-only tool call prefetched while the reply streamed: "used", or UNUSED
STATUS = "checkrein.status"
STEP = "checkrein.step"  # a step's path in its task, such as "3" or "3.1"
CONTEXT = "checkrein.context"  # the tokens of each part of a model call's request, as JSON
INTERNAL_STEP = "checkrein.chore"  # the name of a step of the harness itself, such as a memory read
INTERNAL_STEP_CHARGE = "checkrein.chore.charge"  # total usage of the calls in that step, for a replay's limits
SIDE_CALL = "checkrein.aside"  # marks a model call outside the conversation, such as a summary
INSERTED = "checkrein.inserted"  # the indexes of the messages in a model call's input that the harness wrote
PURPOSE = "checkrein.purpose"
RELEASE = "checkrein.release"  # on a resource, or on any span of a trace that has a release of its own
RUN = "checkrein.run"
CASE = "checkrein.case"
TRIAL = "checkrein.trial"
VARIABLES = "checkrein.variables"
PARAMS = "checkrein.params"
TOOL_EFFECT = "checkrein.tool.effect"
TOOL_FRAMEWORK = "checkrein.tool.framework"  # on a tool call that a hook in this framework recorded
TOOL_PROTOCOL = "checkrein.tool.protocol"  # on a model call whose tools were described in the prompt's text
WRITTEN_REPLY = "checkrein.tool.written_reply"  # that call's raw reply, before it was parsed
UNFINISHED = "checkrein.unfinished"  # why a model's reply was unusable as it came
FLAGS = "checkrein.flags"  # what a task's guards flagged
REASON = "checkrein.reason"  # why a task did not complete
LIMITS = "checkrein.limits"  # an agent's limits on steps, tokens and dollars, as JSON
MET_BOUND = "checkrein.met_bound"  # marks an agent that stopped at a limit, where a replay must stop too
INSTRUCTIONS = "checkrein.instructions"  # what a person added to the conversation before this model call
APPROVAL = "checkrein.approval"  # a person's decision on the tool call that has the same path
APPROVER = "checkrein.approver"
REPLAYED = "checkrein.replayed"  # on a step answered from a recording: what the original step was charged
REPLACED = "checkrein.replaced"  # marks the tool call whose result a person supplied to a fork
SOURCE = "checkrein.source"  # the id of the trace that a replay, a fork, a shadow or a judge works from
FORK = "checkrein.fork"  # the step from which a fork is live
LOG_PLACE = "checkrein.log"  # on a row that stores a log record: its position in its request
REDACTED = "checkrein.redacted"  # marks a span in which redaction replaced something
PROGRAM = "checkrein.program"  # on the span of a request to a program target: "command" or "http"
PROTOCOL = "checkrein.protocol"  # the wire protocol of a recorded call
REPLY = "checkrein.reply"  # a recorded call's reply as JSON, in its own protocol, with a stream joined into one body
REQUEST_STATE = "checkrein.request.state"  # a recorded call's references to what the provider stores, as JSON
DUPLICATE_OF = "checkrein.duplicate_of"  # marks a report of a call that was recorded in the trace that it names
CONTENT_REMOVED = "checkrein.content_removed"  # marks a span whose content was not captured, or was pruned
ROLLOUT_PREFIX = "checkrein.rollout."
ROLLOUT = "checkrein.rollout.id"
ARM = "checkrein.rollout.arm"  # "canary" or "control"
SHARE = "checkrein.rollout.share"  # the canary's share of traffic when the arm was chosen
SHADOWED = "checkrein.rollout.shadowed"  # the id of the rollout that sampled this task for a shadow
METADATA_PREFIX = "checkrein.metadata."

UNUSED = "unused"
PRODUCTION = "production"
EVAL = "eval"
REPLAY = "replay"
SHADOW = "shadow"
COPY_PURPOSES = (REPLAY, SHADOW)  # tasks that repeat another task's input
SIDE_PURPOSES = ("judge", "simulated_user")  # calls made for an evaluation, and not by the agent under test
