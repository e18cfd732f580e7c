import openai
import pytest

from checkrein.evals import compare, evaluate
from checkrein.harness import Agent, Prompt
from checkrein.tracing.store import load_trace
from support.commands import checkrein_json

CASES = [
    {"input": "What is the capital of France?", "expected": "Paris"},
    {"input": "What is the capital of Italy?", "expected": "Rome"},
]


@pytest.mark.slow
def test_two_versions_on_a_real_model_store_the_tokens_that_its_server_counts(local_model):
    params = {"temperature": 0, "max_tokens": 12}
    templates = {"1.0.0": "Answer briefly.", "1.1.0": "You teach geography. Answer in one short sentence."}
    prompts = [Prompt("quiz", version, text, local_model, params) for version, text in templates.items()]
    runs = evaluate(Agent("quiz", prompt="quiz"), CASES, prompt=prompts, scorers=["contains"], concurrency=1)

    for run, prompt in zip(runs, prompts, strict=True):
        counted = []
        for trial in run.trials:
            messages = [{"role": "system", "content": prompt.template}, {"role": "user", "content": trial.input}]
            again = openai.OpenAI().chat.completions.create(
                model=local_model.removeprefix("openai:"), messages=messages, **params
            )
            counted.append((again.usage.prompt_tokens, again.usage.completion_tokens))
            [call] = load_trace(trial.trace_id).model_calls
            assert trial.output == again.choices[0].message.content
            assert (call.usage.input_tokens, call.usage.output_tokens, call.usage.estimated) == (*counted[-1], False)
        total = checkrein_json("cost", "--run", run.name)["total"]
        assert [total["input_tokens"], total["output_tokens"]] == [sum(side) for side in zip(*counted, strict=True)]
        assert (total["cost_usd"], total["unpriced_calls"]) == (None, 2)
    assert compare(*runs).cases == 2
