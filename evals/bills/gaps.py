"""The difference (the "gap") between a provider's billed cost and the traced cost, by day, model and cause."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from datetime import date, datetime, time, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

from ...core.backend import use
from ...core.errors import CheckreinError
from ...core.times import parse_time_zone
from ...tracing import names
from ...tracing.cost.prices import PriceList
from ...tracing.cost.rates import SIMULATED, Rate
from ...tracing.queries.cost_text import key_values
from ...tracing.queries.records import CostGroup, CostQuery, Filter
from ...tracing.store import Store
from .bill_table import BillFigures, read_bill

_HOST = re.compile(r"^(.*/|([a-z-]+\.)?(anthropic|amazon|meta|mistral|cohere)\.)")
_SNAPSHOT = re.compile(r"([-@](20\d\d-?\d\d-?\d\d|latest|0\d{2,3}))?(-v\d+:\d+)?$")
_TOKENS = [field.name for field in fields(BillFigures) if field.name.endswith("_tokens")]
_WHOLES = ("input_tokens", "output_tokens")
_EQUAL_WEIGHTS = Rate.of("list", input=1, output=1)


@dataclass(frozen=True)
class Causes:
    """The billed cost minus the traced cost, in dollars, split by cause. The four amounts add up to that difference."""

    untraced_calls_usd: float = 0
    token_counts_usd: float = 0
    rates_usd: float = 0
    unexplained_usd: float = 0


@dataclass(frozen=True)
class BillGap:
    """The billed and the traced cost, calls and tokens for one day and model, or totalled over several.

    `gap_usd` is the billed cost minus the traced cost.
    """

    day: str | None  # None in a sum over days
    model: str | None
    provider: BillFigures
    traced: BillFigures
    unpriced_calls: int
    inexact_calls: int
    gap_usd: float
    causes: Causes


@dataclass(frozen=True)
class BillComparison:
    """The differences between billed and traced costs over a period: one for each day and model, and their total."""

    first_day: str
    last_day: str
    time_zone: str
    total: BillGap
    gaps: list[BillGap]
    other_models: dict[str, int]  # call counts of traced models that are not in the bill, nor in `total`
    outdated_spans: int  # the number of stored spans that an earlier release parsed, and that await remapping


def compare_with_bill(path: Path, mapping: Mapping[str, str], wanted: Filter) -> BillComparison:
    """Compare the provider's bill at `path` with the costs of the traces that match the filter `wanted`.

    A day of the bill is compared only if it lies entirely within the filter's time range. `mapping` holds the `--map`
    options, which say which of the bill's columns has the day, the model, the cost and so on.
    """
    zone = parse_time_zone(wanted.time_zone)
    since, until = wanted.since_ns or 0, wanted.until_ns or 2**63
    charges = [
        charge
        for charge in read_bill(path, mapping, zone)
        if since <= _start_ns(charge.day, zone) and _start_ns(charge.day + timedelta(1), zone) <= until
    ]
    if not charges:
        raise CheckreinError(f"{path} has no whole day in that time range. Widen it, or leave it out.")
    first, last = min(charge.day for charge in charges), max(charge.day for charge in charges)
    period = replace(wanted, since_ns=_start_ns(first, zone), until_ns=_start_ns(last + timedelta(1), zone))
    models = {_model_key(charge.model): _undated(charge.model) for charge in charges}
    billed, traced_groups, others = defaultdict(list), defaultdict(list), Counter[str]()
    for charge in charges:
        billed[charge.day.isoformat(), models[_model_key(charge.model)]].append(charge.figures)
    report = use(Store).cost(CostQuery(["day", "model", "source", "purpose"], period))
    for group in report.groups:
        day, model, source, purpose = key_values(group)
        if not group.llm_calls or source in ("cached", "failed", SIMULATED) or purpose == names.REPLAY:
            continue  # no provider billed these
        if model and _model_key(model) in models:
            traced_groups[str(day), models[_model_key(model)]].append(group)
        else:
            others[model or ""] += group.llm_calls
    prices = use(Store).prices()
    gaps = [
        _gap(*key, billed[key], traced_groups[key], prices, zone)
        for key in sorted(billed.keys() | traced_groups.keys())
    ]
    return BillComparison(
        first.isoformat(), last.isoformat(), wanted.time_zone, _total(gaps), gaps, dict(others), report.outdated_spans
    )


def _gap(
    day: str, model: str, charges: list[BillFigures], groups: list[CostGroup], prices: PriceList, zone: ZoneInfo
) -> BillGap:
    provider, traced = BillFigures.sum(charges), BillFigures.sum(map(_figures, groups))
    gap = (provider.cost_usd or 0) - (traced.cost_usd or 0)
    unpriced = sum(group.unpriced_calls for group in groups)
    if not groups:
        traced, causes = BillFigures(0, 0, 0, 0, 0, 0), Causes(untraced_calls_usd=gap)
    elif unpriced or not charges:
        causes = Causes(unexplained_usd=gap)
    else:
        costliest = max(groups, key=lambda group: group.cost_usd or 0)
        rate = _rate(prices, key_values(costliest)[1] or model, _start_ns(date.fromisoformat(day), zone))
        causes = _split(gap, provider, traced, rate)
    causes = Causes(**{name: _rounded(dollars) for name, dollars in vars(causes).items()})
    inexact = sum(group.inexact_calls for group in groups)
    return BillGap(day, model or None, provider, traced, unpriced, inexact, _rounded(gap), causes)


def _split(gap: float, provider: BillFigures, traced: BillFigures, rate: Rate) -> Causes:
    """Split `gap`, the billed cost minus the traced cost, into its causes.

    First work out what the bill's tokens would cost at the rates of the traced calls. The difference between that
    amount and the traced cost is attributed to untraced calls and to different token counts. The rest of `gap` is
    attributed to different rates.

    If the bill has no token counts, only the cost of untraced calls can be estimated, and the rest of `gap` is
    unexplained.
    """
    cost, weight = traced.cost_usd or 0, rate.cost(vars(traced))
    ratios = {
        name: getattr(provider, name) / getattr(traced, name)
        for name in ("calls", "input_tokens", "output_tokens")
        if getattr(provider, name) is not None and getattr(traced, name)
    }
    # With no call count, use the smaller token ratio: untraced calls raise both, and a miscount raises only one.
    growth = ratios.get("calls", min(ratios.values(), default=1))
    untraced = cost * max(growth - 1, 0)
    if not weight or any(getattr(provider, name) is None and getattr(traced, name) for name in _WHOLES):
        untraced = min(untraced, max(gap, 0)) if "calls" in ratios else 0
        return Causes(untraced_calls_usd=untraced, unexplained_usd=gap - untraced)
    counts = {name: getattr(provider, name) for name in _TOKENS}
    for name in ("cache_read_tokens", "cache_write_tokens"):
        if counts[name] is None:  # not in the bill, so assume the same share of the input as in the traces
            counts[name] = (getattr(traced, name) or 0) * ratios.get("input_tokens", 1)
    volume = cost * rate.cost(counts) / weight - cost
    untraced = min(untraced, max(volume, 0))
    return Causes(untraced, volume - untraced, gap - volume)


def _rate(prices: PriceList, model: str, time_ns: int) -> Rate:
    """Return a model's standard per-token rates at `time_ns`.

    If the model has no known price, return a placeholder with equal input and output rates. That is enough because
    callers use only the ratios between the rates, such as how much more an output token costs than an input token.
    """
    with suppress(CheckreinError, StopIteration):
        return replace(
            next(rate for rate in prices.rates(prices.key_of_model(model)) if rate.covers(time_ns, 0)), per_call=0
        )
    return _EQUAL_WEIGHTS


def _total(gaps: list[BillGap]) -> BillGap:
    causes = {part.name: _rounded(sum(getattr(gap.causes, part.name) for gap in gaps)) for part in fields(Causes)}
    return BillGap(
        day=None,
        model=None,
        provider=BillFigures.sum(gap.provider for gap in gaps),
        traced=BillFigures.sum(gap.traced for gap in gaps),
        unpriced_calls=sum(gap.unpriced_calls for gap in gaps),
        inexact_calls=sum(gap.inexact_calls for gap in gaps),
        gap_usd=_rounded(sum(gap.gap_usd for gap in gaps)),
        causes=Causes(**causes),
    )


def _figures(group: CostGroup) -> BillFigures:
    return BillFigures(group.cost_usd, group.llm_calls, **{name: getattr(group, name) for name in _TOKENS})


def _undated(model: str) -> str:
    return _SNAPSHOT.sub("", _HOST.sub("", model.strip()))


def _model_key(model: str) -> tuple[str, ...]:
    """Return a key that is equal for "Claude Sonnet 4.5", "claude-sonnet-4-5-20250929" and similar spellings."""
    pieces = re.findall(r"[^\W_]+", _undated(model.lower()))
    return (*sorted(piece for piece in pieces if not piece.isdigit()), *filter(str.isdigit, pieces))


def _start_ns(day: date, zone: ZoneInfo) -> int:
    return int(datetime.combine(day, time(), zone).timestamp()) * 10**9


def _rounded(dollars: float) -> float:
    return round(dollars, 9) + 0.0  # never -0.0
