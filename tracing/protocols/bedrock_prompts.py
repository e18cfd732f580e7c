"""Amazon Bedrock's Invoke API, for the models that take one prompt and return one text.

These models' formats differ mainly in their field names, so each model's class mostly just lists those names.
"""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from ...core.messages import Message, assistant_message, message_text
from ...core.usage import Usage
from .base import Body, StreamReader, WireReply, WireRequest, with_value, without
from .bedrock_common import family_of, is_streamed, model_of, with_metrics
from .bedrock_invoke import ChunkReader, InvokeProtocol
from .fields import flat_params

_FINISH_REASONS = {
    **dict.fromkeys(("stop", "stop_sequence", "finish", "complete", "stop_criteria_met"), "stop"),
    **dict.fromkeys(("length", "max_tokens"), "length"),
    **dict.fromkeys(("content_filtered", "error_toxic"), "content_filter"),
}


class _PromptProtocol(InvokeProtocol):
    """Bedrock's Invoke API for a model that takes one prompt. A "result" is one generated text in the reply.

    Attributes:
        family: The model family, as `family_of` gives it.
        telltale: A field that only this family's requests have. It identifies a model that is named by an opaque ARN.
        prompt: The request's field for the prompt.
        results: The reply's list of results, or None if the one result is at the top.
        text: A result's field for its text.
        reason: A result's field for why it ended.
        stop_words: The values of `reason` for a whole reply, and for one that hit the limit.
        counts: The reply's field for the input tokens and a result's field for the output tokens, if they exist.
    """

    family: ClassVar[str]
    telltale: ClassVar[str | None] = None
    prompt: ClassVar[str] = "prompt"
    results: ClassVar[str | None] = None
    text: ClassVar[str] = "text"
    reason: ClassVar[str] = "stop_reason"
    stop_words: ClassVar[tuple[str, str]] = ("stop", "length")
    counts: ClassVar[tuple[str, str] | None] = None

    def accepts(self, url: str, body: Body) -> bool:
        is_family = family_of(model_of(url)) == self.family or self.telltale in body
        return is_family and isinstance(body.get(self.prompt), str)

    def read_request(self, url: str, body: Body) -> WireRequest:
        params = flat_params(without(body, self.prompt, "preamble", "chat_history"), self.param_paths)
        messages = [*self._history(body), {"role": "user", "content": body[self.prompt]}]
        return WireRequest(model_of(url), messages, params=params, stream=is_streamed(url), url=url, body=body)

    def write_request(self, request: WireRequest) -> Body:
        body = {self.prompt: "\n\n".join(map(message_text, request.messages))}
        for name, value in request.params.items():
            body = self.with_param("", body, name, value)
        return body

    def read_reply(self, body: Body, request: WireRequest) -> WireReply:
        result = body[self.results][0] if self.results else body
        reason = result.get(self.reason)
        reply = WireReply(
            assistant_message(result[self.text]),
            Usage(body.get(self.counts[0]), result.get(self.counts[1])) if self.counts else Usage(),
            finish_reason=reason and _FINISH_REASONS.get(reason.lower(), reason),
            stop_reason=reason,
        )
        return self._completed(reply, body, request)

    def write_reply(self, reply: WireReply, request: WireRequest) -> Body:
        head: Body = {}
        result: Body = {self.text: message_text(reply.message)}
        result[self.reason] = self.stop_words[reply.finish_reason == "length"]
        if self.counts:
            head[self.counts[0]], result[self.counts[1]] = reply.usage.input_tokens or 0, reply.usage.output_tokens or 0
        return with_metrics(self.joined(head, result), reply.usage)

    def stream_reader(self, request: WireRequest) -> StreamReader:
        return ChunkReader(_PromptReader(self))

    def with_param(self, url: str, body: Body, name: str, value: Any) -> Body:
        return super().with_param(url, body, name, [value] if name == "stop" and isinstance(value, str) else value)

    def joined(self, head: Body, result: Body) -> Body:
        """Build a reply's body from `head` and `result`.

        `head` has the fields about the whole reply, and `result` has the fields about its one generated text.
        """
        return head | ({self.results: [result]} if self.results else result)

    def split_chunk(self, chunk: Body) -> tuple[Body, Body]:
        """Split a streamed chunk into `(fields about the whole reply, fields about the generated text)`."""
        return (without(chunk, self.results), (chunk.get(self.results) or [{}])[0]) if self.results else ({}, chunk)

    def _history(self, body: Body) -> Iterator[Message]:
        return iter(())


class _PromptReader(StreamReader):
    def __init__(self, protocol: _PromptProtocol) -> None:
        super().__init__()
        self._protocol = protocol
        self._head: Body = {}
        self._result: Body = {}
        self._pieces: list[str] = []

    def add(self, event: Body) -> str:
        head, result = self._protocol.split_chunk(event)
        self._head |= without(head)
        self._result |= without(result)  # the counts are cumulative
        self._pieces.append(text := result.get(self._protocol.text) or "")
        self.has_output, self.finished = self.has_output or bool(text), self._protocol.reason in self._result
        return text

    def body(self) -> Body:
        return self._protocol.joined(self._head, self._result | {self._protocol.text: "".join(self._pieces)})


class _Llama(_PromptProtocol):
    family, telltale, text = "meta", "max_gen_len", "generation"
    counts = ("prompt_token_count", "generation_token_count")
    param_paths: ClassVar[Mapping[str, str | None]] = {"max_tokens": "max_gen_len"}


class _Mistral(_PromptProtocol):
    family, results = "mistral", "outputs"


class _DeepSeek(_PromptProtocol):
    family, results = "deepseek", "choices"


class _ClaudeText(_PromptProtocol):
    family, telltale, text = "anthropic", "max_tokens_to_sample", "completion"
    stop_words = ("stop_sequence", "max_tokens")
    param_paths: ClassVar[Mapping[str, str | None]] = {"max_tokens": "max_tokens_to_sample", "stop": "stop_sequences"}


class _Titan(_PromptProtocol):
    """Amazon Titan Text. Its streamed chunks have the generated text's fields at the top level, and not in a list."""

    family, telltale, prompt = "titan", "textGenerationConfig", "inputText"
    results, text, reason = "results", "outputText", "completionReason"
    stop_words, counts = ("FINISH", "LENGTH"), ("inputTextTokenCount", "tokenCount")
    param_paths: ClassVar[Mapping[str, str | None]] = {
        "max_tokens": "textGenerationConfig.maxTokenCount",
        "temperature": "textGenerationConfig.temperature",
        "top_p": "textGenerationConfig.topP",
        "stop": "textGenerationConfig.stopSequences",
    }

    def split_chunk(self, chunk: Body) -> tuple[Body, Body]:
        result = without(chunk, "index", "inputTextTokenCount", "totalOutputTextTokenCount")
        head = {"inputTextTokenCount": chunk.get("inputTextTokenCount")}
        return head, result | {"tokenCount": chunk.get("totalOutputTextTokenCount")}

    def _chunks(self, body: Body, request: WireRequest) -> Iterator[Body]:
        for index, result in enumerate(body["results"]):
            counted = with_value(without(result, "tokenCount"), "totalOutputTextTokenCount", result.get("tokenCount"))
            yield without(body, "results") | counted | {"index": index}


class _CommandR(_PromptProtocol):
    """Cohere Command R. Its request has the latest message in `message`, and the earlier ones in `chat_history`."""

    family, telltale, prompt, reason = "cohere", "chat_history", "message", "finish_reason"
    stop_words = ("COMPLETE", "MAX_TOKENS")
    param_paths: ClassVar[Mapping[str, str | None]] = {"top_p": "p", "top_k": "k", "stop": "stop_sequences"}

    def split_chunk(self, chunk: Body) -> tuple[Body, Body]:
        last = without(chunk.get("response") or {}, "text")  # the last chunk repeats the whole reply
        return {}, last | without(chunk, "response", "event_type", "is_finished")

    def _chunks(self, body: Body, request: WireRequest) -> Iterator[Body]:
        yield {"is_finished": False, "event_type": "text-generation", "text": body["text"]}
        yield {
            "is_finished": True,
            "event_type": "stream-end",
            "finish_reason": body.get(self.reason),
            "response": body,
        }

    def _history(self, body: Body) -> Iterator[Message]:
        if body.get("preamble"):
            yield {"role": "system", "content": body["preamble"]}
        for turn in body.get("chat_history") or ():
            role = {"CHATBOT": "assistant", "SYSTEM": "system"}.get(turn["role"], "user")
            yield {"role": role, "content": turn.get("message") or ""}


PROMPT_PROTOCOLS = (_Llama(), _Mistral(), _DeepSeek(), _ClaudeText(), _Titan(), _CommandR())
