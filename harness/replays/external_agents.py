"""Replaying an external agent, which is one that does not run on this harness.

`ExternalModelCalls` is a handler on the HTTP hooks. It answers each model call from the playback, or lets it go to the
provider as the agent made it.
"""

import dataclasses
import functools
from collections.abc import Iterator
from contextlib import contextmanager

from opentelemetry import context

from ...core.concurrency import run_sync
from ...core.errors import CheckreinError, describe_exception, warn_once
from ...core.jsontext import parse_or_keep, to_json
from ...core.messages import Message, assistant_message
from ...tracing import genai, names
from ...tracing.dialects.content import to_messages
from ...tracing.protocols import UNREADABLE, WireFault, WireReply
from ...tracing.protocols.openai_conversations import OpenAIConversations
from ...tracing.sdk.frameworks import set_tool_handler, warn_of_unknown_reads
from ...tracing.sdk.hooks import Forward, HttpCall, HttpReply, bypass_hooks, handling
from ...tracing.sdk.observation import purpose_attributes
from ...tracing.sdk.task_context import active_task
from ...tracing.span import Attributes
from ...versions.overrides import ModelOverrides
from ..models import Model, ModelError, ModelReply, ModelRequest
from ..models.base import ToolSpec
from ..requests import Halt
from ..run_mode import current_mode
from ..span_attributes import charge_attributes, replayed_attributes
from ..step import Step, StepNotes
from .differences import ExternalRequest
from .firewall import is_task_work, unblocked
from .framework_tools import FrameworkTools
from .playback import Playback
from .recorded_replies import built_reply, error_reply, fault_of, lacks_vectors, read_reply, recorded_reply
from .recording import RecordedStep
from .response_chains import RESPONSES, ResponseChains, with_user_message
from .tool_checks import ToolChecks

MAX_REFUSED_CALLS = 20  # an agent that retries more often than this is stopped with an error that it cannot catch

_CONVERSATIONS = OpenAIConversations()


class _ExternalModel(Model):
    """The model named in a request from an agent on another framework. The agent's own client makes the call."""

    def __init__(self, call: HttpCall) -> None:
        self.provider, self.name = call.protocol.provider, call.request.model

    async def complete(self, request: ModelRequest) -> ModelReply:
        raise AssertionError("an external agent's call never reaches the end of the pipeline")


class ExternalModelCalls:
    """Answers or forwards the model calls of one replayed task, for an agent that does not use checkrein's harness.

    Attributes:
        refusal: The first error that made the replay impossible. It is kept because the agent may catch it.
        notes: Messages for the user about data missing from the trace, which may explain a divergence.
    """

    def __init__(self, playback: Playback, tools: ToolChecks | None = None) -> None:
        self._playback, self._chains = playback, ResponseChains()
        self._tools = tools or ToolChecks(playback.recording, playback.allowed, playback.framework_tools)
        self._tools.check_recording()
        self.refusal: CheckreinError | None = None
        self.notes: dict[str, None] = {}
        self._failed: list[tuple[HttpCall, RecordedStep]] = []  # errors that answer an SDK's retries too
        self._instructed_at: int | None = None
        self._refused_calls = 0

    @contextmanager
    def installed(self) -> Iterator[None]:
        """Intercept the current task's model calls during the block, even on threads that lack the task's context."""
        self._task_context, self._purpose, self._mode = context.get_current(), _current_purpose(), current_mode()
        set_tool_handler(FrameworkTools())
        try:
            with handling(self._handle, whole_process=True, protocols=[_CONVERSATIONS]):
                yield
        finally:
            warn_of_unknown_reads()

    def _handle(self, call: HttpCall) -> HttpReply | Forward | None:
        if (_current_purpose() != self._purpose and not is_task_work()) or self._playback.is_calling_model:
            return None
        try:
            if self.refusal:
                raise self.refusal
            decision = self._create_conversation(call) if call.protocol is _CONVERSATIONS else self._answer(call)
        except Halt as halt:
            decision = self._refuse(call, "\n".join([halt.reason, *map(str, self._playback.differences)]))
        except (CheckreinError, *UNREADABLE) as error:
            decision = self._refuse_task(call, error)
        return decision if active_task() else dataclasses.replace(decision, parent=self._task_context)

    def _answer(self, call: HttpCall) -> HttpReply | Forward:
        self._check_has_model_calls()
        request, fork = self._request(call), self._playback.fork
        earlier = next((step for failed, step in self._failed if failed == call), None)
        if earlier and not self._playback.has_unused(request):
            return self._play(call, request, earlier)
        try:
            recorded = self._playback.take(request)
        except Halt:
            self._note_unrecorded(request)
            raise
        if recorded and lacks_vectors(recorded):
            if fork:
                return self._send(call)
            self.notes[f"The trace lacks the vectors of step {recorded.number}, so the agent got placeholders."] = None
        return self._play(call, request, recorded) if recorded else self._send(call)

    def _request(self, call: HttpCall) -> ExternalRequest:
        wire, chain = call.request, self._chains.before(call.request)
        instructions = wire.messages[:1] if call.body.get("instructions") else []
        return ExternalRequest(
            _ExternalModel(call),
            as_recorded(wire.messages),
            [ToolSpec(each["name"], each.get("description", ""), each.get("parameters", {})) for each in wire.tools],
            wire.params | genai.without_none({"output_schema": wire.output_schema}),
            protocol=call.protocol.name,
            is_embedding=call.protocol.operation == "embeddings",
            follows=chain.reply_id,
            whole=as_recorded([*instructions, *chain.messages, *wire.messages[len(instructions) :]])
            if chain.messages
            else [],
        )

    def _play(self, call: HttpCall, request: ExternalRequest, recorded: RecordedStep) -> HttpReply:
        self._tools.check_request(call.request, is_live=False)
        has_failed = isinstance(recorded.answer, ModelError)
        if has_failed and (not recorded.protocol or recorded.was_cancelled):
            self._failed.append((call, recorded))
        is_retried = has_failed and recorded.protocol is not None and self._playback.has_unused(request)
        reply = recorded_reply(recorded, call, is_retried)
        self._inspect(call, reply, is_live=False)
        attributes = replayed_attributes(Step(request, notes=StepNotes(charge=recorded.charge)))
        return dataclasses.replace(reply, attributes=attributes)

    def _send(self, call: HttpCall) -> HttpReply | Forward:
        """Send `call` to a real model instead of answering it from the recording.

        The fork's model, parameters and instruction are applied. If the call continues a conversation that the provider
        stores, the messages that the provider has not seen are added.
        """
        fork, is_chat = self._playback.fork, call.protocol.operation == "chat"
        assert fork is not None
        self._tools.check_request(call.request, is_live=True)
        self._check_conversation(call)
        instructed, attributes = self._with_instruction(call) if is_chat else (call, {})
        if fork.model and is_chat:
            self._playback.count_live_call()
            return self._ask_own_model(instructed, fork.model, fork.overrides, attributes)
        sent = fork.overrides.apply(self._chains.for_provider(instructed))
        self._playback.count_live_call()
        review = functools.partial(self._review, instructed) if is_chat else None
        return Forward(sent, attributes=attributes, within=unblocked, review=review)

    def _with_instruction(self, call: HttpCall) -> tuple[HttpCall, Attributes]:
        """Insert the fork's extra user message into `call`. Return the new call and the attributes for its span.

        The agent's own history never contains that message, so it is inserted at the same index in every request. If
        the provider stores the conversation, the message is inserted only in the first request.
        """
        text = self._playback.fork and self._playback.fork.instruction
        is_chained = self._chains.before(call.request).reply_id is not None
        if not text or (is_chained and self._instructed_at is not None):
            return call, {}
        call, self._instructed_at = with_user_message(call, text, self._instructed_at)
        return call, {names.INSTRUCTIONS: to_json([text])}

    def _ask_own_model(
        self, call: HttpCall, model: Model, overrides: ModelOverrides, attributes: Attributes
    ) -> HttpReply:
        """Answer the agent's `call` with a reply from `model`, instead of forwarding the call to the agent's provider.

        `model` is the harness `Model` that the fork was given. It has its own address and API key.
        """
        asked = self._request(call)
        overrides.choose(asked.model.name)
        params = call.request.params if call.protocol.name == "openai-chat" else {}
        request = ModelRequest(
            model, asked.whole or call.request.messages, asked.tools, genai.without_none(params | overrides.params)
        )
        try:
            with unblocked(), bypass_hooks():
                answer = run_sync(model.complete(request))
        except ModelError as error:
            return error_reply(call, fault_of(error))
        reply = built_reply(answer, call)
        self._inspect(call, reply, is_live=False)
        return dataclasses.replace(reply, attributes=attributes | charge_attributes(request, answer))

    def _review(self, call: HttpCall, reply: HttpReply) -> HttpReply | None:
        """Check a provider's `reply` before the agent sees it. Return None to let it through.

        If the reply calls a tool that checkrein cannot intercept and the user has not allowed, return an error reply to
        use instead.
        """
        try:
            self._inspect(call, reply, is_live=True)
        except CheckreinError as error:
            return self._refuse_task(call, error)
        return None

    def _inspect(self, call: HttpCall, reply: HttpReply, is_live: bool) -> None:
        """Raise `CheckreinError` if `reply` calls a tool that checkrein cannot intercept and the user has not allowed.

        A reply from OpenAI's Responses API is also remembered, since a later request may continue from it.
        """
        if call.protocol.operation == "chat" and (parsed := read_reply(call, reply)):
            self._tools.check_reply(call.request, parsed.message)
            if call.protocol.name == RESPONSES:
                self._chains.add(call, parsed.id, parsed.message, is_live)

    def _create_conversation(self, call: HttpCall) -> HttpReply | Forward:
        """Handle the agent's request to create a conversation in OpenAI's Responses API.

        In a fork or a shadow, the request goes to the provider. In a plain replay, the agent gets a made-up id.
        """

        def remember(reply: HttpReply) -> None:
            if (created := read_reply(call, reply)) and created.id:
                self._chains.own_conversations.add(created.id)

        if self._playback.fork:
            return Forward(call, within=unblocked, review=remember)
        body = call.protocol.write_reply(WireReply(assistant_message(None)), call.request)
        return HttpReply(to_json(body).encode())

    def _check_conversation(self, call: HttpCall) -> None:
        if (conversation := self._chains.outside_conversation(call.request)) is None:
            return
        why = f"The task continues the stored conversation {conversation}, and a live call would add to it."
        if self._mode.kind == "shadow":
            raise CheckreinError(f"{why} Chain with previous_response_id instead, or try the change in a canary.")
        warn_once(f"{why} So the fork sends only this task's messages, without the conversation's earlier ones.")

    def _check_has_model_calls(self) -> None:
        fork = self._playback.fork
        if all(step.tool for step in self._playback.recording.steps) and not (fork and fork.step == 1):
            raise CheckreinError(
                "The target calls a model, but the trace has no model call. Call tracing.init() in the application, "
                "and record the task again."
            )

    def _note_unrecorded(self, request: ExternalRequest) -> None:
        """Add a hint to `notes` if `request` may be missing from the trace only because it was never recorded.

        That is possible if the trace came from another instrumentation, and has no call to the request's model.
        """
        calls = [step for step in self._playback.recording.steps if step.span and not step.tool]
        models = {step.span.facts.get("request_model") for step in calls if step.span}
        if not any(step.protocol for step in calls) and request.model.name not in models:
            kind = "embeddings call" if request.is_embedding else "call"
            note = (
                f"The trace has no {kind} to {request.model.name}, and holds only what an instrumentation saw. If the "
                "agent made that call then too, record the task again with tracing.init(), or use --fork."
            )
            self.notes[note] = None

    def _refuse_task(self, call: HttpCall, error: Exception) -> HttpReply:
        if not isinstance(error, CheckreinError):
            error = CheckreinError(f"A request in {call.protocol.name} cannot be answered: {describe_exception(error)}")
        self.refusal = self.refusal or error
        return self._refuse(call, str(error))

    def _refuse(self, call: HttpCall, why: str) -> HttpReply:
        """Return an HTTP error reply to `call`, of a kind that SDKs do not retry. The call is recorded with no cost.

        If the agent keeps calling and is refused more than `MAX_REFUSED_CALLS` times, raise `Halt` instead.
        """
        self._refused_calls += 1
        if self._refused_calls > MAX_REFUSED_CALLS:
            raise Halt("stopped", why)
        reply = error_reply(call, WireFault(why, status=400))
        return dataclasses.replace(reply, attributes={names.BILLED_USD: 0.0})


def serves_production() -> bool:
    """Return whether the current thread runs a production task, and no replay or shadow started it."""
    task = active_task()
    return task is not None and task.purpose == names.PRODUCTION and not is_task_work()


def as_recorded(messages: list[Message]) -> list[Message]:
    """Encode `messages` as a trace stores them, and decode them again.

    Comparing the result with a recording then ignores any change that storage itself makes.
    """
    return to_messages(parse_or_keep(genai.encode_input(messages)), "user")


def _current_purpose() -> object:
    task = active_task()
    return task.purpose if task else purpose_attributes().get(names.PURPOSE)
