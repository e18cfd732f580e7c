"""Embed texts with the model that is set under [embeddings] in checkrein.toml.

Vectors are cached. Each call of the model is recorded as a span, with its token count. The same text may get a slightly
different vector next time, so make any decision that depends on vectors inside `scope.recorded`.
"""

from __future__ import annotations

import dataclasses
import hashlib
import threading
from collections import OrderedDict
from collections.abc import Sequence

from opentelemetry.trace import SpanKind, get_current_span, use_span

from ...core.jsontext import replace_surrogates, to_json
from ...core.workspace import current_workspace
from ...tracing import genai, names
from ...tracing.sdk.provider import tracer_setup
from ...tracing.sdk.tasks import mark_failed
from ...tracing.span import Attributes
from ..budget import StepCharge, UsageLedger
from ..models import ModelError, ModelRequest
from ..models.embedders import Embedder, HostedEmbedder, Vectors, embedder_for
from ..requests import LimitError
from ..scope import Scope
from ..step import running_step

LONGEST_TEXT = 2000  # characters; every common model accepts this many
BATCH = 64
RETRIES = 2
CACHED_VECTORS = 8192
_SUMMED = (names.INPUT_TOKENS, names.BILLED_USD)

_cache: OrderedDict[bytes, Vectors] = OrderedDict()  # an LRU cache, keyed by digest so that it holds no text
_lock = threading.Lock()


def current_embedder() -> Embedder:
    workspace = current_workspace()
    return embedder_for(workspace.settings.embeddings, workspace.project)


async def similarities(scope: Scope, query: str, texts: Sequence[str]) -> list[float]:
    """Return the cosine similarity of each text to the query."""
    if not texts:
        return []
    vectors = await embed(scope, [query, *texts])
    return [float(cosine) for cosine in vectors[1:] @ vectors[0]]


async def embed(scope: Scope, texts: Sequence[str], *, past_limits: bool = False) -> Vectors:
    """Return one normalized embedding vector for each text, and add the cost to the scope's usage.

    Raises `ModelError` if the embedding call fails. It is also raised if a budget is used up, unless `past_limits` is
    true.
    """
    import numpy as np

    embedder = current_embedder()
    cut = [replace_surrogates(text.strip()[:LONGEST_TEXT]) or "." for text in texts]
    keys = {text: hashlib.sha256(f"{embedder.name} {embedder.location} {text}".encode()).digest() for text in cut}
    with _lock:
        known = {text: _cache[key] for text, key in keys.items() if key in _cache}
    missing = [text for text in keys if text not in known]
    for start in range(0, len(missing), BATCH):
        batch = missing[start : start + BATCH]
        vectors = await _embed_batch(scope, embedder, batch, past_limits)
        known |= zip(batch, vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12), strict=True)
    with _lock:
        for text, key in keys.items():
            _cache[key] = known[text]
            _cache.move_to_end(key)
        while len(_cache) > CACHED_VECTORS:
            _cache.popitem(last=False)
    return np.array([known[text] for text in cut], np.float32)


async def _embed_batch(scope: Scope, embedder: Embedder, texts: list[str], past_limits: bool) -> Vectors:
    """Embed one batch of `texts`, and return their vectors.

    A call of a hosted model obeys the same budgets and rate limits as a chat call, and is retried if it fails
    temporarily. It does not count towards the limit on steps.
    """
    if not isinstance(embedder, HostedEmbedder):
        return (await _embed_in_span(scope, embedder, texts, {}))[0]
    made: list[Vectors] = []

    async def send(extra_attributes: Attributes) -> Attributes:
        vectors, charge = await _embed_in_span(scope, embedder, texts, extra_attributes)
        made.append(vectors)
        return charge

    request = ModelRequest(embedder, [{"role": "user", "content": " ".join(texts)}])
    try:
        if not past_limits:
            _check_task_limits(scope)
        await scope.pipeline.run_embedding(scope, request, send, retries=RETRIES, past_limits=past_limits)
    except LimitError as limit:  # the caller continues without vectors, and the task's next step hits the limit
        raise ModelError(str(limit), "quota") from limit
    return made[0]


def _check_task_limits(scope: Scope) -> None:
    """Raise `LimitError` if the task has reached a limit on tokens or dollars.

    Embedding calls already made by the current `scope.recorded` step count too, although they are not in the ledger
    yet.
    """
    step = running_step.get()
    pending = [StepCharge(step.notes.charge)] if step and step.is_internal and step.notes.charge else []
    for ledger in scope.ledger.with_parents():
        tokens = ledger.tokens + sum(charge.tokens for charge in pending)
        so_far = UsageLedger(ledger.budget, ledger, tokens=tokens, charges=[*ledger.charges, *pending])
        if limit := so_far.limit_reached(dataclasses.replace(ledger.budget, steps=None)):
            raise LimitError(f"It reached {limit}.")


async def _embed_in_span(
    scope: Scope, embedder: Embedder, texts: list[str], extra_attributes: Attributes
) -> tuple[Vectors, Attributes]:
    """Make one embedding call in a new span.

    Return `(vectors, charge)`, where `charge` holds the span attributes that determine the call's price.
    """
    identity = {
        names.OPERATION: "embeddings",
        names.PROVIDER: embedder.provider,
        names.REQUEST_MODEL: embedder.name,
        names.SERVER: embedder.server,
    }
    span = tracer_setup().tracer.start_span(
        f"embeddings {embedder.name}", kind=SpanKind.CLIENT, attributes=genai.without_none(identity | extra_attributes)
    )
    if (step := running_step.get()) and step.is_internal:
        step.notes.spans.insert(0, span)  # for the journal
    with use_span(span, end_on_exit=True, record_exception=False, set_status_on_exception=False):
        try:
            made = await embedder.embed(texts)
        except BaseException as error:
            mark_failed(span, error)
            raise
        usage = {names.INPUT_TOKENS: made.tokens, names.OUTPUT_TOKENS: 0} if made.tokens is not None else {}
        charge = genai.without_none(identity | usage | {names.BILLED_USD: made.billed_usd})
        span.set_attributes(charge)
    _add_charge(scope, charge)
    return made.vectors, charge


def _add_charge(scope: Scope, charge: Attributes) -> None:
    """Add the cost of an embedding call to the task.

    Inside a `scope.recorded` step, the cost is added to that step's total instead of directly to the ledger. A resume
    or a replay skips the embedding calls but charges the step's total, so it reaches a limit at the same point.
    """
    step = running_step.get()
    if step is None or not step.is_internal:
        scope.ledger.add_charge(StepCharge(charge))
        return
    sums = {key: step.notes.charge.get(key, 0) + charge[key] for key in _SUMMED if key in charge}
    step.notes.charge = charge | sums
    get_current_span().set_attribute(names.INTERNAL_STEP_CHARGE, to_json(step.notes.charge))
