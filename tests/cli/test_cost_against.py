"""Traced costs beside a provider's table. Each traced call has 1,000 tokens in and 100 out, and costs $0.0035."""

import csv
from dataclasses import astuple
from pathlib import Path

import pytest

from checkrein.core.errors import CheckreinError
from checkrein.evals.bills import compare_with_bill
from checkrein.tracing import names
from checkrein.tracing.queries import Filter
from support.commands import checkrein, checkrein_json
from support.spans import at, call, keep, task

FULL = "day,model,cost,calls,input_tokens,output_tokens\n"
TOKENS = "day,model,cost,input_tokens,output_tokens\n"


@pytest.fixture(autouse=True)
def ten_calls(engine):
    keep(task(1), *(call(1, number, model="gpt-4o") for number in range(2, 12)))


def compare(text, mapping=None, **wanted):
    Path("bill.csv").write_text(text)
    return compare_with_bill(Path("bill.csv"), mapping or {}, Filter(**wanted))


@pytest.mark.parametrize(
    ("header", "row", "causes"),  # untraced calls, token counts, rates, unexplained
    [
        (FULL, "0.035,10,10000,1000", (0, 0, 0, 0)),
        (FULL, "0.042,12,12000,1200", (0.007, 0, 0, 0)),
        (FULL, "0.055,10,10000,3000", (0, 0.02, 0, 0)),
        (FULL, "0.042,10,12000,1200", (0, 0.007, 0, 0)),
        (FULL, "0.0175,10,10000,1000", (0, 0, -0.0175, 0)),
        (FULL, "0.0572,12,12000,2200", (0.007, 0.01, 0.0052, 0)),
        (FULL, "0.0175,5,5000,500", (0, -0.0175, 0, 0)),
        (TOKENS, "0.042,12000,1200", (0.007, 0, 0, 0)),
        (TOKENS, "0.055,10000,3000", (0, 0.02, 0, 0)),
        ("day,model,cost,input_tokens,output_tokens,cached_tokens\n", "0.03,10000,1000,4000", (0, -0.005, 0, 0)),
        ("day,model,cost,calls\n", "0.05,12", (0.007, 0, 0, 0.008)),
        ("day,model,cost\n", "0.05", (0, 0, 0, 0.015)),
    ],
)
def test_a_gap_is_split_by_its_causes(header, row, causes):
    [gap] = compare(f"{header}2026-09-15,gpt-4o,{row}\n").gaps
    assert astuple(gap.causes) == pytest.approx(causes)
    assert gap.gap_usd == pytest.approx(sum(causes))


def test_openais_export_has_line_items_dated_names_and_days_with_no_use():
    found = compare(
        "start_time,end_time,amount_value,amount_currency,line_item\n"
        '1789430400,1789516800,0.025,usd,"gpt-4o-2024-08-06, input"\n'
        '1789430400,1789516800,0.01,usd,"gpt-4o-2024-08-06, output"\n'
        '1789430400,1789516800,2,usd,"gpt-4o-mini-2024-07-18, input"\n'
        "1789516800,1789603200,,,\n"
    )
    assert [(gap.day, gap.model, gap.gap_usd) for gap in found.gaps] == [
        ("2026-09-15", "gpt-4o", 0),
        ("2026-09-15", "gpt-4o-mini", 2),
    ]
    assert found.total.causes.untraced_calls_usd == 2


@pytest.mark.parametrize("name", ["Claude Sonnet 4.5", "anthropic/claude-4.5-sonnet", "claude-sonnet-4-5"])
def test_anthropics_input_leaves_out_the_cache_and_other_providers_models_are_listed_separately(name):
    keep(call(2, model="claude-sonnet-4-5-20250929", more={names.CACHE_READ_TOKENS: 400}))
    header = "usage_date_utc,model,cost_usd,input_tokens,cache_read_input_tokens,output_tokens"
    found = compare(f"{header}\n2026-09-15,{name},0.00342,600,400,100\n")
    assert (found.total.provider.input_tokens, astuple(found.total.causes)) == (1000, (0, 0, 0, 0))
    assert found.other_models == {"gpt-4o": 10}


def test_days_are_those_of_the_time_zone_and_only_the_tables_period_counts():
    moments = ("2026-09-14T23:59Z", "2026-09-16T01:00Z", "2026-09-18T12:00Z")
    keep(*(call(number, model="gpt-4o", start=at(moment)) for number, moment in enumerate(moments, 2)))
    table = "day,model,cost\n2026-09-15,gpt-4o,0.035\n2026-09-17,gpt-4o,1\nTotal,,1.035\n"
    assert [(gap.traced.calls, gap.gap_usd) for gap in compare(table).gaps] == [(10, 0), (1, -0.0035), (0, 1)]
    assert [gap.traced.calls for gap in compare(table, time_zone="America/Los_Angeles").gaps] == [11, 0]
    assert [gap.day for gap in compare(table, since_ns=at("2026-09-15T06:00Z")).gaps] == ["2026-09-17"]


def test_calls_that_no_provider_billed_are_left_out_and_unpriced_ones_explain_nothing():
    keep(call(2, model="gpt-4o", tokens=(), status_code=2), call(3, model="house-1"))
    keep(call(4, model="gpt-4o", more={names.PURPOSE: names.REPLAY}))
    ours, house = compare(f"{FULL}2026-09-15,gpt-4o,0.035,10,10000,1000\n2026-09-15,house-1,3,1,1000,100\n").gaps
    assert (ours.traced.calls, ours.gap_usd) == (10, 0)
    assert (house.traced.cost_usd, house.unpriced_calls, astuple(house.causes)) == (None, 1, (0, 0, 0, 3))


def test_a_traced_cost_that_is_inexact_says_so():
    keep(call(2, model="gpt-4o", tokens=(1000,)))
    assert compare("day,model,cost\n2026-09-15,gpt-4o,1\n").total.inexact_calls == 1
    assert "the traces add up to $0.0375 (inexact)" in " ".join(
        checkrein("cost", "--against", "bill.csv").stdout.split()
    )


@pytest.mark.parametrize(
    "text",
    [
        'Date,Model,Cost (USD),Input tokens\n9/15/2026,gpt-4o,"$1,234.50","10,000"\n',
        "Date;Model;Cost;Input tokens\n15.09.2026;gpt-4o;1.234,50;10.000\n",
        'September\n\nday,model,cost,input_tokens\n"Sep 15, 2026",gpt-4o,1240,10000\n2026-09-15,gpt-4o,($5.50),\n',
    ],
)
def test_a_table_may_come_from_a_spreadsheet(text):
    [gap] = compare(text).gaps
    assert (gap.day, gap.provider.cost_usd, gap.provider.input_tokens) == ("2026-09-15", 1234.5, 10000)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("day,model,price\n2026-09-15,gpt-4o,1\n", "no column for the cost.*--map cost=COLUMN"),
        ("day,model,cost\n09/10/2026,gpt-4o,1\n", "line 2: '09/10/2026' may have the day or the month first"),
        ("day,model,cost\nsoon,gpt-4o,1\n", "line 2: 'soon' is not a day"),
        ("day,model,cost\n2026-09-15T00:00:00-07:00,gpt-4o,1\n", "not at midnight in UTC.*--tz"),
        ("day,model,cost\n2026-09-15,gpt-4o,€1\n", "line 2: cost is '€1'"),
        ("day,model,cost,currency\n2026-09-15,gpt-4o,1,EUR\n", "line 2: the cost is in 'EUR'"),
        ("day,model,cost\n2026-09-15,gpt-4o,\n", "line 2: there is no cost"),
        ("day;model;cost\n2026-09-15;gpt-4o;1,234\n", "line 2: .* can be read in two ways"),
        ("day,model,cost,calls\n2026-09-15,gpt-4o,1,2.5\n", "line 2: calls is '2.5'"),
        ("day,model,cost\n2026-09-15,,1\n", "no row with a model"),
    ],
)
def test_a_bad_table_is_refused_with_its_line(text, message):
    with pytest.raises(CheckreinError, match=message):
        compare(text)


@pytest.mark.slow
def test_the_command_takes_a_map_and_writes_text_json_and_csv():
    Path("bill.csv").write_text(
        "When,SKU,Spent,calls,input_tokens,output_tokens\n2026-09-15,gpt-4o,0.0572,12,12000,2200\n"
    )
    command = ("cost", "--against", "bill.csv", "--map", "day=When", "--map", "model=SKU", "--map", "cost=Spent")
    said = " ".join(checkrein(*command).stdout.split())
    assert "the provider billed $0.0572, and the traces add up to $0.0350. The gap is +$0.0222." in said
    assert "untraced calls +$0.007000, token counts +$0.0100, rates +$0.005200." in said
    assert checkrein_json(*command)["total"]["causes"]["rates_usd"] == 0.0052
    [row] = csv.DictReader(checkrein(*command, "--csv").stdout.splitlines())
    assert (row["provider_calls"], row["traced_calls"], row["token_counts_usd"]) == ("12", "10", "0.01")
    assert "Leave out --by" in checkrein(*command, "--by", "user", status=2).stderr
