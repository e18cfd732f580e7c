"""What OpenRouter really billed, against our price of the same tokens."""

import gzip
import json

import pytest

from checkrein.tracing import names
from checkrein.tracing.store import load_trace
from support.outside import expected, shared_file
from support.spans import call, keep, select, trace_id

pytestmark = pytest.mark.both_engines

BILLED = "billing/openrouter-billed.jsonl.gz"


def usage_of(row):
    if not row["stream"]:
        return row["response"]["usage"]
    events = [json.loads(line[5:]) for line in row["response_sse"].split("\n") if line.startswith("data: {")]
    return events[-1]["usage"]


def test_the_replies_that_match_their_list_price_cost_what_was_billed(project):
    wanted = expected(BILLED)
    (project / "checkrein.toml").write_text(
        "".join(
            f'[prices."{model}"]\n' + "".join(f"{name} = {rate}\n" for name, rate in rates.items() if rate is not None)
            for model, rates in wanted["list_prices_usd_per_mtok"].items()
        )
    )
    rows = map(json.loads, gzip.decompress(shared_file(BILLED).read_bytes()).splitlines())
    rows = [row for row in rows if wanted["by_id"][row["id"]]["matches_list_price"]]
    spans, billed = [], []
    for number, row in enumerate(rows, 2):
        usage = usage_of(row)
        details = usage.get("prompt_tokens_details") or {}
        more = {
            names.PROVIDER: "openai",
            names.SERVER: "openrouter.ai",
            names.CACHE_READ_TOKENS: details.get("cached_tokens"),
            names.CACHE_WRITE_TOKENS: details.get("cache_write_tokens"),
        }
        tokens = usage["prompt_tokens"], usage["completion_tokens"]
        spans.append(call(1, number, model=wanted["by_id"][row["id"]]["model"], tokens=tokens, more=more))
        billed.append(usage["cost"])
    keep(*spans)

    assert len(billed) == 37
    in_sql = [row["cost_usd"] for row in select("FROM spans WHERE cost_source = 'user' ORDER BY span_id")]
    assert in_sql == pytest.approx(billed, abs=1e-9)
    assert [span.cost_usd for span in load_trace(trace_id(1)).model_calls] == pytest.approx(billed, abs=1e-9)
