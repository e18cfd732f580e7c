"""LLMBar's recorded verdicts, held against its authors' labels, through the commands."""

import json

import pytest

from checkrein.core.spreadsheet import unescape_cell
from support.judging import choice, command, command_json, parts, read_csv, write_csv
from support.outside import expected, shared_file

ORDERS = ("swap = False", "swap = True")


def recorded(judge):
    name = f"judges/llmbar/natural-{judge}.json"
    return json.loads(shared_file(name).read_text(encoding="utf-8")), expected(name)


def check(report, figures):
    original, swapped, between = (report["by_order"][order] for order in ("original", "swapped", "between"))
    position = report["position_bias"]
    assert figures.pop("confusion_original_order") == {
        f"gold_{gold}_judge_{judge}": original["table"][2 * gold - 2][2 * judge - 2]
        for gold in (1, 2)
        for judge in (1, 2)
    }
    assert figures == pytest.approx(
        {
            "n": report["agreement"]["items"],
            "correct_original_order": original["agreed"],
            "correct_swapped_order": swapped["agreed"],
            "correct_both": report["agreement"]["agreed"],
            "consistent": position["consistent"],
            "first_shown_both_times": position["first_both_times"],
            "second_shown_both_times": position["second_both_times"],
            "unparsed_verdicts": 100 - position["pairs"],
            "kappa_between_orders": between["kappa"]["value"],
            "kappa_vs_gold_original_order": original["kappa"]["value"],
            "kappa_vs_gold_swapped_order": swapped["kappa"]["value"],
        }
    )
    gold = expected("judges/llmbar/natural.json")
    assert [sum(row) for row in report["agreement"]["table"]] == [gold["label_1"], 0, gold["label_2"]]


@pytest.mark.parametrize(("judge", "biased"), [("chatgpt", True), ("gpt-4", False)])
def test_a_table_of_verdicts_gives_the_published_figures(judge, biased):
    pairs, figures = recorded(judge)
    rows = [
        {"output_1": pair["output_1"], "output_2": pair["output_2"], "human": pair["label"]}
        | {
            name: pair["results"][0][order]["winner"]
            for name, order in zip(("judge", "judge_swapped"), ORDERS, strict=True)
        }
        for pair in pairs
    ]
    report = command_json("judge", "calibrate", write_csv("verdicts.csv", rows))

    check(report, figures)
    assert report["position_bias"]["biased"] == biased
    assert ("favours the answer shown first" in command("judge", "calibrate", "verdicts.csv")) == biased


@pytest.mark.slow
def test_judging_in_both_orders_and_labelling_blind_give_them_too(model_server):
    pairs, figures = recorded("chatgpt")
    said, better = {}, {}
    for pair in pairs:
        one, two = pair["output_1"], pair["output_2"]
        for shown, order in zip(((one, two), (two, one)), ORDERS, strict=True):
            said[pair["input"], *shown] = "A" if "(a)" in pair["results"][0][order]["completion"][0] else "B"
            better[pair["input"], *shown] = 1 + shown.index(pair[f"output_{pair['label']}"])
    model_server.respond = lambda request: choice(said[tuple(parts(request).values())])
    for side in (1, 2):
        rows = [{"case": n, "input": p["input"], "output": p[f"output_{side}"], "ran": 1} for n, p in enumerate(pairs)]
        command("import", write_csv(f"{side}.csv", rows), "--run", f"output-{side}")

    judged = command_json("judge", "pairs", "output-1", "output-2", "--model", "gpt-3.5-turbo")
    runs = ("--run", "output-1", "--run", "output-2")
    command("judge", "sample", "gold", *runs, "--pairs", "--size", 100, "--out", "sheet.csv")
    labelled = [
        row | {"label": better[tuple(unescape_cell(row[name]) for name in ("request", "answer_1", "answer_2"))]}
        for row in read_csv("sheet.csv")
    ]
    command("judge", "label", "gold", write_csv("sheet.csv", labelled))

    assert (judged["ties"], judged["missing"]) == (100 - figures["consistent"], 0)
    check(command_json("judge", "calibrate", "gold"), figures)
