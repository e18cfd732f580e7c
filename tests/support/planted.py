"""A shop's production traffic with three planted problems, in checkrein's own attributes or in OpenInference's."""

import json
import random
from collections import defaultdict

from checkrein.core.backend import use
from checkrein.tracing import names
from checkrein.tracing.scores import Score
from checkrein.tracing.span import STATUS_ERROR
from checkrein.tracing.store import SpanWriter

from .spans import NOON, SECOND, span, trace_id

PLANTED = {"invoice": 110, "loop": 60, "refund": 40}
QUESTIONS = {
    "invoice": ["Can you send the invoice for order {}?", "Why are my invoices for {} wrong?", "Invoice copy, {}"],
    "refund": ["I want a refund for order {}.", "Please refund {}, it arrived broken."],
    "fine": ["Where is order {}?", "Has {} shipped yet?", "Please refund {}, it arrived broken.", "Track order {}"],
}
QUESTIONS["loop"] = QUESTIONS["fine"][:2]
INSTRUCTIONS = "You answer the customers of a shop. Look an order up before you say anything about it. " * 24
DECLINED = "Sorry, I can't help with that."


class Task:
    """Builds the spans of one task. With `external`, they look like those of LangGraph under OpenInference."""

    def __init__(self, number, question="Where is my order?", external=False, start=NOON, labels=None):
        self.number, self.question, self.external, self.start = number, question, external, start
        self.labels, self.spans, self.trace_id = labels or {}, [], trace_id(number)

    def model(self, reply, finish="stop", tokens=1000, **fields):
        said = json.dumps([{"role": "assistant", "parts": [{"type": "text", "content": reply}]}])
        if self.external:
            attributes = {"openinference.span.kind": "LLM", "llm.model_name": "gpt-4o-mini"}
            attributes |= {"llm.token_count.prompt": tokens, "llm.token_count.completion": 20}
            choice = {"finish_reason": finish, "message": {"role": "assistant", "content": reply}}
            attributes[names.OUTPUT] = json.dumps({"choices": [choice]})
        else:
            attributes = {names.OPERATION: "chat", names.REQUEST_MODEL: "gpt-4o-mini", names.OUTPUT_MESSAGES: said}
            attributes |= {names.INPUT_TOKENS: tokens, names.OUTPUT_TOKENS: 20, names.FINISH_REASONS: [finish]}
        sent = [{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": self.question}]
        attributes[names.INPUT if self.external else names.INPUT_MESSAGES] = json.dumps(sent)
        return self._step("chat", attributes, **fields)

    def tool(self, name, arguments, result=None, error=None):
        arguments, result = json.dumps(arguments), result if isinstance(result, str) else json.dumps(result)
        if self.external:
            wrapped = json.dumps({"type": "tool", "data": {"content": result, "tool_call_id": len(self.spans)}})
            attributes = {"openinference.span.kind": "TOOL", "tool.name": name, names.INPUT: arguments}
            attributes |= {} if error else {names.OUTPUT: wrapped}
        else:
            attributes = {names.OPERATION: "execute_tool", names.TOOL: name, names.TOOL_ARGUMENTS: arguments}
            attributes |= {} if error else {names.TOOL_RESULT: result}
        return self._step(name, attributes, **failed(error))

    def ends(self, answer, more=None, **fields):
        """Add the root span, and return all of the spans."""
        if self.external:
            said = [{"type": "human", "content": self.question}, {"type": "ai", "content": answer}]
            attributes = {"openinference.span.kind": "AGENT", names.INPUT: json.dumps({"messages": said[:1]})}
            attributes |= {names.OUTPUT: json.dumps({"messages": said})} if answer is not None else {}
        else:
            attributes = {names.OPERATION: "invoke_agent", names.INPUT: self.question}
            attributes |= {names.OUTPUT: answer} if answer is not None else {}
        attributes |= {names.AGENT: "support"} | self.labels | (more or {})
        root = span(self.number, 1, None, attributes, "support", self.start, 60, scope=self._scope, **fields)
        return [root, *self.spans]

    @property
    def _scope(self):
        return {"name": "openinference.instrumentation.langchain" if self.external else names.SCOPE}

    def _step(self, name, attributes, **fields):
        start = self.start + 2 * len(self.spans) * SECOND
        self.spans.append(
            span(self.number, len(self.spans) + 2, 1, attributes, name, start, scope=self._scope, **fields)
        )
        return self


def failed(error):
    return {"status_code": STATUS_ERROR, "status_message": error} if error else {}


def plant(tasks=500, external=False, start=NOON, first=1, users=200, unanswered=DECLINED, seed=0):
    """Store the traffic, with a score `resolved` for each task. Return the trace ids of each kind of task."""
    rng = random.Random(seed)
    kinds = [kind for kind, count in PLANTED.items() for _ in range(count * tasks // 500)]
    kinds += ["fine"] * (tasks - len(kinds))
    rng.shuffle(kinds)
    spans, scores, planted = [], [], defaultdict(set)
    for place, kind in enumerate(kinds):
        order = f"A-{rng.randrange(10_000)}"
        question, labels = rng.choice(QUESTIONS[kind]).format(order), {names.USER: f"u{rng.randrange(users)}"}
        task = Task(first + place, question, external, start + place * 10 * SECOND, labels)
        for _ in range({"invoice": 0, "loop": 6}.get(kind, 1)):
            task.model("", "tool_calls").tool("get_order", {"id": order}, {"id": order, "late": False})
        answer = unanswered if kind == "invoice" else f"Order {order} is on its way."
        if "refund" in question:
            error = f"PaymentError: charge ch_{rng.randrange(10**9)} of ${rng.randrange(99)}.50 was declined"
            task.model("", "tool_calls").tool("refund", {"id": order}, "Done.", error if kind == "refund" else None)
            answer = DECLINED if kind == "refund" else "Refunded."
        spans += task.model(answer).ends(answer)
        scores.append(Score("resolved", float(kind == "fine" and rng.random() > 0.03), task.trace_id))
        planted[kind].add(task.trace_id)
    use(SpanWriter).append(spans)
    use(SpanWriter).add_scores(scores)
    return planted
