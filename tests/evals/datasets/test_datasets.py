import csv
import gzip
import io
import json
from datetime import date
from decimal import Decimal
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from checkrein.core.errors import CheckreinError
from checkrein.core.spreadsheet import to_importable_csv
from checkrein.evals import Case
from checkrein.evals.datasets import Turn, load_dataset
from support.outside import expected, shared_file

ROWS = [
    {"id": "007", "input": 'Größe; "M", or L?\nThanks', "expected": "NA", "topic": "sizes"},
    {"id": "2", "input": "注文はどこ", "expected": "1e5", "topic": "null"},
    {"id": "3", "input": "no", "expected": "0,50", "topic": "2024-01-31"},
]
CASES = [Case(row["id"], row["input"], row["expected"], metadata={"topic": row["topic"]}) for row in ROWS]
GRID = [list(ROWS[0]), *(list(row.values()) for row in ROWS)]


def delimited(grid, delimiter=",", end="\n"):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator=end).writerows(grid)
    return text.getvalue()


def workbook(**sheets):
    book, content = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for name, grid in sheets.items():
        sheet = book.create_sheet(name)
        for row in grid:
            sheet.append(row)
    book.save(content)
    return content.getvalue()


def load(name, content, mapping=None):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_dataset(name, mapping)


JSONL = "".join(json.dumps(row) + "\n" for row in ROWS)
SAVED = {
    "plain.csv": delimited(GRID),
    "tabs.tsv": delimited(GRID, "\t"),
    "from excel.csv": "\ufeffsep=;\r\n" + delimited(GRID, ";").replace("\n", "\r\n"),
    "title.csv": delimited([["Cases for May", "", "", ""], [], *GRID[:2], [""] * 4, *GRID[2:], []]),
    "prose title.csv": "Cases for May, by Ann, for review, second draft\n" + delimited(GRID),
    "headers.csv": delimited([["ID", " Input", "EXPECTED ", "topic"], *GRID[1:]]),
    "joined.csv": delimited(GRID[:2]) + delimited([GRID[0], *GRID[2:]]),
    "joined from excel.csv": "\ufeff"
    + delimited(GRID[:2])
    + "\ufeff"
    + delimited([map(str.title, GRID[0]), *GRID[2:]]),
    "named input.csv": "Input\n\n" + delimited(GRID),
    "pandas.csv": pd.DataFrame(ROWS).to_csv(),
    "packed.csv.gz": gzip.compress(delimited(GRID).encode()),
    "plain.jsonl": JSONL,
    "windows.jsonl": "\ufeff" + JSONL.replace("\n", "\r\n\r\n"),
    "no suffix": JSONL,
    "list.json": json.dumps(ROWS, indent=2),
    "wrapped.json": json.dumps({"name": "May", "tags": ["a"], "cases": ROWS}),
    "plain.yaml": yaml.safe_dump(ROWS),
    "plain.parquet": pd.DataFrame(ROWS, index=[5, 9, 2]).to_parquet(),
    "title.xlsx": workbook(Notes=[["Read me"]], Cases=[["May"], [], *([None, *row] for row in GRID)]),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_gives_the_same_cases_however_it_was_saved(name):
    dataset = load(name, SAVED[name])
    assert dataset.cases == CASES
    assert dataset.hash == load_dataset(ROWS).hash == load_dataset(pd.DataFrame(ROWS).set_index("id")).hash


@given(
    st.lists(st.text(st.sampled_from("ab0 ,;|\t\n\"'é="), min_size=1).filter(str.strip), min_size=2, max_size=8),
    st.sampled_from(",;\t"),
)
def test_any_text_in_a_cell_stays_that_text(texts, delimiter):
    pairs = list(zip(texts, reversed(texts), strict=True))
    dataset = load("any.csv", delimited([["input", "expected"], *pairs], delimiter))
    assert [(case.input, case.expected) for case in dataset] == pairs


def test_in_a_single_column_a_comma_is_text():
    assert [case.input for case in load("one.csv", 'input\nHi, there\n"a, b"\nx;y\n')] == ["Hi, there", "a, b", "x;y"]


def test_half_an_emoji_becomes_a_question_mark_and_a_whole_one_stays():
    [case] = load("cut.jsonl", json.dumps({"id": "a\ud83d", "input": "😀 \\ud83d \\\ude00"}))
    assert (case.id, case.input) == ("a?", "😀 \\ud83d \\?")


def test_bare_yaml_values_stay_text_unless_json_spells_them_so():
    values = ["no", "007", "12:30", "1.10", "2024-01-31", "1_000", "42", "0.5", "true"]
    dataset = load("bare.yaml", "".join(f"- input: {value}  # a note\n" for value in values))
    assert [case.input for case in dataset] == [*values[:6], 42, 0.5, True]


def test_a_workbooks_numbers_and_dates_read_as_text():
    book = openpyxl.Workbook()
    for value in ("input", 7, 0.1 + 0.2, 0.25, pd.Timestamp("2024-01-31").to_pydatetime(), True):
        book.active.append([value])
    book.active["A2"].number_format, book.active["A4"].number_format = "000", "0%"
    book.save("typed.xlsx")
    assert [case.input for case in load_dataset("typed.xlsx")] == ["007", "0.3", "25%", "2024-01-31", "TRUE"]


def test_a_mapping_takes_columns_and_dotted_paths():
    row = {"Question": "Why?", "gold": {"answers": ["first", "last"]}, "shop.name": "Acme"}
    mapping = {"input": "question", "expected": "gold.answers.-1", "variables.shop": "shop.name"}
    as_csv = delimited([["A title"], list(row), ["Why?", json.dumps(row["gold"]), "Acme"]])
    for [case] in (load_dataset([row], mapping), load("mapped.csv", as_csv, mapping)):
        assert (case.input, case.expected, case.variables) == ("Why?", "last", {"shop": "Acme"})
    with pytest.raises(CheckreinError, match=r"no row has 'gold\.answer'.*'Question', 'gold'"):
        load_dataset([row], {"input": "question", "expected": "gold.answer"})


def test_conversations_variables_and_users_fit_in_cells():
    turns = json.dumps(["Hi", {"input": "Order 7?", "expected": "Shipped"}])
    header = ["turns", "variables", "variables.tone", "user", "metadata", "meta.tier"]
    [case] = load("talk.csv", delimited([header, [turns, '{"shop": "Acme"}', "dry", "007", '{"a": 1}', "gold"]]))
    assert case.turns == [Turn("Hi"), Turn("Order 7?", "Shipped")]
    assert (case.input, case.expected, case.user) == ("Hi", "Shipped", "007")
    assert (case.variables, case.metadata) == ({"shop": "Acme", "tone": "dry"}, {"a": 1, "tier": "gold"})


def test_a_case_without_an_id_keeps_its_name_when_rows_move():
    before = load_dataset([{"input": "a"}, {"input": "b"}, {"input": "b"}])
    after = load_dataset([{"input": "new"}, {"input": "b"}, {"input": "a", "expected": "x"}])
    assert len({case.id for case in before}) == 3
    assert (after.cases[1].id, after.cases[1].hash) == (before.cases[1].id, before.cases[1].hash)
    assert after.cases[2].id == before.cases[0].id
    assert after.cases[2].hash != before.cases[0].hash
    assert after.hash != before.hash


ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
REFUSED = [
    ("a.csv", "question;answer\nHi, you, there;x\n", "no column named 'input'.*'question', 'answer'.*input=question"),
    ("a.csv", "kind,text\ninput,Hi\noutput,Ho\n", "no column named 'input'"),
    ("a.jsonl", '{"prompt": "Hi"}\n', "no column named 'input'.*--map input=prompt"),
    ("a.csv", "id,input\na,1\nb,2\na,3\n", r"duplicate ids: 'a' \(line 2, line 4\)"),
    ("a.csv", "input,expected\nHi, you,x\n", "line 2: the header has 2 cells and this line has 3"),
    ("a.csv", "input,expected\nHi,x\nSource: Ann\n", "line 3: the header has 2 cells and this line has 1"),
    ("a.csv", 'input,expected\n"Hi,x\nHo,y\n', "line 2: a cell opens with a double quote"),
    ("a.csv", "input,expected\n,x\n", "line 2: the case has no 'input'"),
    ("a.csv", "input,Input\na,b\n", "2 columns are named 'input'"),
    ("a.csv", "input,,expected\na,b,c\n", "'b' is in column 2, which has no name"),
    ("a.csv", "input,variables\na,shop=Acme\n", "line 2: 'variables' is 'shop=Acme'"),
    ("a.csv", "input\n", "holds no cases"),
    ("a.csv", "", "is empty"),
    ("a.csv", "input\nGröße\n".encode("cp1252"), "line 2: this is not UTF-8"),
    ("a.csv", "input,id\nHi,1\n".encode("utf-16-le"), "line 1: this is not UTF-8.*UTF-16"),
    ("a.jsonl", '{"input": "Hi"}\n'.encode("utf-16-be"), "NUL byte. Is it UTF-16"),
    ("a.md", "| input | id |\n| --- | --- |\n| a | 1 |\n", "Markdown table"),
    ("a.jsonl", '{"input": "a"}\n{"input": "b",}\n', "line 2, column 1[45]: this is not valid JSON"),
    ("a.jsonl", '{"input": "a", "input": "b"}\n', "the key 'input' twice"),
    ("a.jsonl", '{"turns": [{"role": "user", "content": "a"}]}\n', "line 1: 'turns' is"),
    ("a.json", '["a", "b"]', "item 1: 'a' has no named fields"),
    ("a.json", pd.DataFrame(ROWS).to_json(), "orient='records'"),
    ("a.json", "[" * 100_000, "nest too deeply"),
    ("a.yaml", "- input: a\n  input: b\n", "line 2.*is a dash missing"),
    ("a.yaml", "- input: a\n- input: Where is order #1042?\n", "line 2.*lost as a comment"),
    ("a.yaml", "- {input: a}\n- {input: Hi, there}\n", "line 2.*'there' has no value; between braces, a comma"),
    ("a.yaml", "- input: a\n- input: b\x0b\n", "line 2.*control character U.000B"),
    ("a.yaml", "- input: &a [*a]\n", "hold themselves"),
    ("a.yaml", ALIASES, "more than the limit"),
    ("a.xlsx", workbook(Old=GRID, New=GRID), "the sheets 'Old', 'New' each hold a table"),
    ("a.xlsx", workbook(Cases=[["input", "expected"], ["a", "=1+1"]]), "cell B2: this formula"),
    ("a.xlsx", workbook(Cases=[["May"], [], ["input", "expected"], ["a", "#REF!"]]), "cell B4: #REF! is a spreadsheet"),
    ("a.xlsx", SAVED["title.xlsx"][:900], "not a valid .xlsx"),
    ("a.parquet", SAVED["plain.parquet"][:900], "Parquet data is damaged"),
]


@pytest.mark.parametrize(("name", "content", "message"), REFUSED, ids=[message for _, _, message in REFUSED])
def test_an_ambiguous_or_malformed_file_is_refused_with_the_location(name, content, message):
    with pytest.raises(CheckreinError, match=message) as refusal:
        load(name, content)
    assert str(refusal.value).startswith(name)


def test_a_spreadsheets_error_does_no_harm_outside_the_table_or_as_text():
    content = io.BytesIO(workbook(Cases=[["#DIV/0!"], ["input"], ["#REF!"]], Sums=[["#N/A"]]))
    book = openpyxl.load_workbook(content)
    book["Cases"]["A3"].data_type = "s"
    book.save("a.xlsx")
    assert [case.input for case in (*load_dataset("a.xlsx"), *load("a.csv", "input\n#REF!\n"))] == ["#REF!"] * 2


def test_a_csv_file_that_checkrein_wrote_is_not_taken_for_utf_16():
    assert load("a.csv", to_importable_csv(["input"], [["a\0b"]])).cases[0].input == "a\ufffdb"


def test_gsm8k_loads_with_a_mapping():
    name = "runs/gsm8k/test-first-200.jsonl"
    dataset = load_dataset(shared_file(name), {"input": "question", "expected": "answer"})
    answers = [int(case.expected.rpartition("#### ")[2].replace(",", "")) for case in dataset]
    assert (len(dataset), sum(answers)) == (expected(name)["rows"], expected(name)["sum_of_answers"])


def test_parquets_own_types_read_as_in_a_csv_file():
    columns = {
        "input": pd.to_datetime(["2024-01-31 00:00", "2024-01-31 09:30"]),
        "expected": [date(2024, 2, 1), None],
        "price": [Decimal("1.50"), None],
        "variables": [{"shop": "Acme"}, {"tone": "kind"}],
    }
    pd.DataFrame(columns).to_parquet("cases.parquet")
    Path("cases.csv").write_text(
        "input,expected,price,variables.shop,variables.tone\n"
        "2024-01-31,2024-02-01,1.50,Acme,\n2024-01-31 09:30:00,,,,kind\n"
    )
    assert load_dataset("cases.parquet").cases == load_dataset("cases.csv").cases
