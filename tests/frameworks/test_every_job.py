"""Every job, on a real agent for each provider SDK and framework. The manual shows this table."""

import json
import re
import shutil
import subprocess
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import genai_prices
import pytest

from checkrein.evals import load_run
from support import frameworks
from support.billing_provider import INPUT, OUTPUT, READ, WRITTEN
from support.in_process import checkrein, checkrein_json
from support.outside import CHECKOUT
from support.refund_provider import RefundProvider

HERE = Path(__file__).parent
CALLS = 3  # the model calls of one task
VERSIONS = {"1.0.0": "Ann", "1.0.1": "Ann", "1.1.0": "Bob"}  # the name that each signs with

pytestmark = pytest.mark.one_engine


@dataclass(frozen=True)
class Api:
    name: str
    provider: str  # its id in genai-prices
    model: str
    other_model: str
    cache_writes: int = 0


CHAT = Api("OpenAI chat", "openai", "gpt-5.4-mini", "gpt-5.4")
RESPONSES = Api("OpenAI Responses", "openai", "gpt-5.4-mini", "gpt-5.4")
MESSAGES = Api("Anthropic Messages", "anthropic", "claude-sonnet-5-5", "claude-haiku-4-5", WRITTEN)
GEMINI = Api("Gemini", "google", "gemini-3.8-flash", "gemini-3.5-flash")
CONVERSE = Api("Bedrock Converse", "aws", "us.anthropic.claude-sonnet-5-5", "us.anthropic.claude-opus-5-5", WRITTEN)


@dataclass(frozen=True)
class Row:
    library: str
    module: str
    api: Api
    decorates_tools: bool = True

    @property
    def source(self):
        return (HERE / "agents" / f"{self.module}.py").read_text(encoding="utf-8")


TABLE = [
    Row("`openai`", "openai_chat", CHAT),
    Row("`openai`", "openai_responses", RESPONSES),
    Row("`anthropic`", "anthropic_messages", MESSAGES),
    Row("`google-genai`", "google_genai", GEMINI),
    Row("`boto3`", "boto3_converse", CONVERSE),
    Row("LiteLLM", "litellm_completion", MESSAGES),
    Row("LangGraph", "langgraph_agent", CHAT, decorates_tools=False),
    Row("pydantic-ai", "pydantic_ai_agent", MESSAGES, decorates_tools=False),
    Row("OpenAI Agents SDK", "agents_sdk_agent", RESPONSES, decorates_tools=False),
    Row("Google ADK", "adk_agent", GEMINI),
    Row("CrewAI", "crewai_agent", CHAT),
]
each_row = pytest.mark.parametrize("row", TABLE, ids=lambda row: row.module)


class RunningAgent:
    """A row's agent in its own process, with the provider that it calls."""

    def __init__(self, row, provider, process):
        self.row, self.api, self.provider, self._process = row, row.api, provider, process

    def ask(self, user, module="agent"):
        return self._request("ask", module, "Refund order 1042.", user)

    def checkrein(self, *arguments):
        return json.loads(self._request("checkrein", *map(str, arguments), "--json"))

    def record(self, user):
        """Run a production task, and return its row of the `traces` view."""
        output = self.ask(user)
        assert re.fullmatch(r"Your order was lost in transit, so I refunded it \(receipt-\d+\)\. \w+", output)
        [trace] = sql(f"""SELECT * FROM traces WHERE "user" = '{user}'""")
        assert (trace["status"], trace["output"]) == ("completed", output)
        return trace

    @contextmanager
    def expecting(self, *, models, reads, writes):
        """Check which models the provider is asked for in the block, and how often each tool really runs."""
        before = len(self.provider.models), _lines_in("reads.log"), _lines_in("writes.log")
        yield
        assert sorted(self.provider.models[before[0] :]) == sorted(models)
        assert (_lines_in("reads.log") - before[1], _lines_in("writes.log") - before[2]) == (reads, writes)

    def _request(self, *words):
        print(json.dumps(words), file=self._process.stdin, flush=True)
        reply = json.loads(self._process.stdout.readline())
        assert reply["status"] == 0, reply["output"] + reply["notes"]
        return reply["output"]


def _lines_in(name):
    return len(Path(name).read_text(encoding="utf-8").splitlines()) if Path(name).exists() else 0


def sql(query):
    return checkrein_json("sql", query)


def list_price(api, calls):
    usage = genai_prices.Usage(
        input_tokens=INPUT, output_tokens=OUTPUT, cache_read_tokens=READ, cache_write_tokens=api.cache_writes
    )
    price = genai_prices.calc_price(usage, api.model, provider_id=api.provider).total_price
    return pytest.approx(calls * float(price), rel=1e-9)


def checkrein_lines(source):
    return [line.strip() for line in source.splitlines() if re.search(r"\b(checkrein|tracing|harness)\b", line)]


def with_tracing_only(source):
    source = re.sub(r"@(tracing|harness)\..*\n", "", source).replace("import harness, tracing", "import tracing")
    return re.sub(r"tracing\.init\(.*\)", "tracing.init()", re.sub(r"harness\.get_prompt.*", '"Be brief."', source))


@pytest.fixture
def agent(row, project):
    interpreter = frameworks.python(row.library.strip("`").lower())
    shutil.copy(HERE / "agents" / "shop.py", project)
    Path("agent.py").write_text(row.source, encoding="utf-8")
    Path("traced_agent.py").write_text(with_tracing_only(row.source), encoding="utf-8")
    for version, name in VERSIONS.items():
        text = f"---\nname: support\nversion: {version}\n---\nYou help the customers of a shop. Sign as {name}.\n"
        Path("support.md").write_text(text, encoding="utf-8")
        checkrein("prompts", "add", "support.md")
    checkrein("prompts", "label", "support@1.0.0", "production")
    with RefundProvider() as provider:
        command, variables = [interpreter, HERE / "agent_process.py"], frameworks.variables(**provider.variables)
        with subprocess.Popen(command, env=variables, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as run:
            (watchdog := threading.Timer(600, run.kill)).start()
            yield RunningAgent(row, provider, run)
            watchdog.cancel()
            run.kill()


def check_cost(agent):
    """Tokens and cost are exact with only the import and `init()`, and again with all four lines."""
    api = agent.api
    totals = """
        SELECT count(*) AS calls, sum(input_tokens) AS input, sum(cache_read_tokens) AS read,
            coalesce(sum(cache_write_tokens), 0) AS written, sum(output_tokens) AS output, sum(cost_usd) AS usd,
            list(DISTINCT cost_source) AS sources
        FROM spans WHERE call = 'model'
    """
    for calls, module in ((CALLS, "traced_agent"), (2 * CALLS, "agent")):
        with agent.expecting(models=[api.model] * CALLS, reads=1, writes=1):
            agent.ask("cost", module)
        tokens = {"input": INPUT, "read": READ, "written": api.cache_writes, "output": OUTPUT}
        expected = {name: calls * count for name, count in tokens.items()}
        assert sql(totals) == [expected | {"calls": calls, "usd": list_price(api, calls), "sources": ["list"]}]
    tools = sql("""SELECT tool FROM spans WHERE call = 'tool' AND "user" = 'cost' ORDER BY tool""")
    assert tools == [{"tool": "get_order"}, {"tool": "refund"}]
    [trace] = sql("""SELECT llm_calls, cost_usd FROM traces WHERE "user" = 'cost'""")
    assert trace == {"llm_calls": CALLS, "cost_usd": list_price(api, CALLS)}


def check_eval(agent):
    """Each of two versions reaches the model and gets its own score and cost. So does another model."""
    Path("cases.csv").write_text("input,expected\nRefund order 1.,Bob\nRefund order 2.,Bob\n", encoding="utf-8")
    command = ["eval", "agent.py:answer", "--dataset", "cases.csv", "--scorer", "contains", "--allow", "refund"]
    versions = ["--prompt", "support@1.0.0", "--run", "old", "--prompt", "support@1.1.0", "--run", "new"]
    with agent.expecting(models=[agent.api.model] * 4 * CALLS, reads=4, writes=4):
        agent.checkrein(*command, *versions)
    for name, score in (("old", 0), ("new", 1)):
        trials = [(trial.error, trial.scores["contains"], trial.cost_usd) for trial in load_run(name).trials]
        assert trials == [(None, score, list_price(agent.api, CALLS))] * 2
    with agent.expecting(models=[agent.api.other_model] * 2 * CALLS, reads=2, writes=2):
        agent.checkrein(*command, "--model", agent.api.other_model)


def check_replay(agent):
    """The answer, with its random receipt, comes back with no connection and no tool run."""
    trace = agent.record("replay")
    connections = agent.provider.connections
    with agent.expecting(models=[], reads=0, writes=0):
        replay = agent.checkrein("replay", trace["trace_id"], "--target", "agent.py:answer")
    assert (replay["status"], replay["differences"], replay["output"]) == ("completed", [], trace["output"])
    assert agent.provider.connections == connections


def check_fork(agent):
    """A fork after the read goes on live with another prompt and model, and does not repeat the write."""
    trace = agent.record("fork")
    edits = ["--fork", 3, "--prompt", "support@1.1.0", "--model", agent.api.other_model]
    with agent.expecting(models=[agent.api.other_model] * 2, reads=0, writes=0):
        fork = agent.checkrein("replay", trace["trace_id"], "--target", "agent.py:answer", *edits)
    assert (fork["status"], fork["output"]) == ("completed", trace["output"].replace("Ann", "Bob"))


def check_shadow(agent):
    """An identical version gives every production task's answer again, and runs no tool."""
    agent.record("shadow")
    tasks = "SELECT status, output FROM traces WHERE agent = 'support' AND purpose = '{}' AND \"user\" IS NOT NULL"
    production = sql(tasks.format("production") + " ORDER BY output")
    options = ["--shadow", "--target", "agent.py:answer", "--since", "1d", "--sample", 1]
    try:
        with agent.expecting(models=[agent.api.model] * CALLS * len(production), reads=0, writes=0):
            status = agent.checkrein("rollout", "start", "support@1.0.1", *options)
    finally:
        checkrein("rollout", "rollback", "support")
    comparison = status["shadow"]
    assert (comparison["compared"], comparison["same_calls"]) == (len(production), len(production))
    assert not comparison["left_out"]
    assert sql("SELECT status, output FROM traces WHERE purpose = 'shadow' ORDER BY output") == production


def check_canary(agent):
    """Users reach both arms, and each arm's version is the one that the model is given."""
    agent.checkrein("rollout", "start", "support@1.1.0", "--canary", 50)
    names = {}
    while len(names) < 200 and set(names.values()) != {"Ann", "Bob"}:
        user = f"canary-{len(names)}"
        names[user] = agent.ask(user).split()[-1]
    arm = """attributes ->> '$."checkrein.rollout.arm"'"""
    spans = sql(f"""SELECT DISTINCT "user", {arm} AS arm FROM spans WHERE ({arm}) IS NOT NULL""")
    assert {(span["arm"], names[span["user"]]) for span in spans} == {("control", "Ann"), ("canary", "Bob")}


CHECKS = {
    "Exact cost": check_cost,
    "Eval": check_eval,
    "Replay": check_replay,
    "Fork": check_fork,
    "Shadow": check_shadow,
    "Canary": check_canary,
}


@pytest.mark.slow
@each_row
def test_every_job_works(agent, subtests):
    for name, check in CHECKS.items():
        with subtests.test(name):
            check(agent)


@each_row
def test_tracing_takes_two_lines(row):
    assert checkrein_lines(with_tracing_only(row.source)) == ["from checkrein import tracing", "tracing.init()"]


@each_row
def test_every_job_takes_four_lines_and_at_most_one_for_each_tool(row):
    lines = checkrein_lines(row.source)
    for_tools = [line for line in lines if line.startswith("@harness.tool(")]
    assert (len(lines) - len(for_tools), len(for_tools)) == (4, 2 if row.decorates_tools else 0)


def test_the_manual_shows_this_table():
    rows = [["Library", "API in the test", "Lines", *CHECKS], ["---"] * (3 + len(CHECKS))]
    for row in TABLE:
        rows.append([row.library, row.api.name, "4, and 1 per tool" if row.decorates_tools else "4"])
        rows[-1] += ["yes"] * len(CHECKS)
    table = "".join(f"| {' | '.join(cells)} |\n" for cells in rows)
    assert f"\n\n{table}\n" in (CHECKOUT / "docs" / "guides" / "frameworks.md").read_text(encoding="utf-8")
