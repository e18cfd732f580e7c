"""Which of a user's memories a task gets."""

import itertools
import re
import time

from .records import Memory, RecallQuery

MOST = {"lesson": 5, "note": 10, "fact": 20}
RECENCY_WEIGHT = IMPORTANCE_WEIGHT = 0.1  # beside a cosine, so they decide among those that are about as similar
HALF_LIFE_NS = 30 * 86_400 * 10**9
SEED_FACTS = 3
LEAST_SEED_COSINE = 0.15
HOPS = 2
USER = "user"  # the entity that nearly every fact touches, so no path leads through it


def standing(memory: Memory, now_ns: int) -> float:
    recency = float(0.5 ** (max(now_ns - memory.time_ns, 0) / HALF_LIFE_NS))
    return RECENCY_WEIGHT * recency + IMPORTANCE_WEIGHT * memory.importance


def rank(memories: dict[str, Memory], cosines: dict[str, float], cue: RecallQuery) -> list[str]:
    """Ids, the best first. The kinds take turns, so that a tight budget leaves some of each."""
    now_ns = cue.until_ns or time.time_ns()
    best = sorted(memories, key=lambda id: -cosines[id] - standing(memories[id], now_ns))
    by_kind = {kind: [id for id in best if memories[id].kind == kind] for kind in MOST}
    by_kind["fact"] = _neighbourhood({id: memories[id] for id in by_kind["fact"]}, cosines, cue.text)
    turns = itertools.zip_longest(*(ids[: MOST[kind]] for kind, ids in by_kind.items()))
    return [id for turn in turns for id in turn if id]


def _neighbourhood(facts: dict[str, Memory], cosines: dict[str, float], text: str) -> list[str]:
    """The most similar facts, and those within reach of their entities or of one that the text names. Nearest first."""
    ends = {id: {entity.casefold() for entity in fact.entities} - {USER} for id, fact in facts.items()}
    found = dict.fromkeys([id for id in facts if cosines[id] >= LEAST_SEED_COSINE][:SEED_FACTS])
    text = text.casefold()
    reached = {entity for entities in ends.values() for entity in entities if _is_named(entity, text)}
    for _ in range(HOPS):
        reached = reached.union(*(ends[id] for id in found))
        found |= dict.fromkeys(id for id in facts if ends[id] & reached)
    return list(found)


def _is_named(entity: str, text: str) -> bool:
    return entity in text and bool(re.search(rf"(?<!\w){re.escape(entity)}(?!\w)", text))
