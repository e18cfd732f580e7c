"""An edit or a removal changes one case of a user's file, and no other byte."""

import gzip
import json
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest

from checkrein.core.errors import CheckreinError, ConflictError
from checkrein.evals.datasets import load_dataset, read_dataset_file

# Each file has the cases a, b and c. `<...>` is what removing b deletes, and `~old~new~` what editing b changes.
FILES = {
    "plain.jsonl": '{"id":"a","input":"A"}\n<{"id":"b","input":"B","expected":~"old"~"né\\n\\"w\\""~}\n>'
    '{"id":"c","input":"C"}',
    "windows.jsonl": '\ufeff{"id": "a", "input": "Ä\u2028", "n": 1.10}\r\n\r\nnull\r\n{"x": NaN}\r\n'
    '<{"n": 1E2, "id": "b", "input": {"expected": "}"}~~, "expected": "né\\n\\"w\\""~} \r\n>'
    '{"id": "c", "input": "C"}\r\n',
    "escaped.ndjson": '{"id": "a", "input": "\\ud83d"}\n<{"id": "b", "input": "\\u00c4", "Expected": '
    '~null~"n\\u00e9\\n\\"w\\""~}\n>{"id": "c", "input": "C"}\n',
    "list.json": '[\r\n  {"id": "a", "input": "A"},\r\n  <{\r\n    "id": "b",\r\n    "input": [1,\t2]~~,\r\n    '
    '"expected": "né\\n\\"w\\""~\r\n  },\r\n  >{"id": "c", "input": "C"}\r\n]',
    "nested.json": '{"tags": ["x"], "people": [{"id": "b"}], "cases": [{"id": "a", "input": "A"}, {"id": "c", "input": '
    '"C"}<, {"id": "b", "input": "B", "expected": ~"old"~"né\\n\\"w\\""~}>], "version": 1.0}\n',
    "excel.csv": '\ufeffOur cases;;;\r\n\r\n;ID;Input;Expected;note\r\n0;a;"A\n;""x""";007;\r\n;;;;\r\n'
    '<1;b;"B\nB";~old~"né\r\n""w"""~;  kept \r\n>;ID;Input;Expected;note\r\n2;c;C;;"q"',
    "spaced.csv": 'id, expected, input\na, 1, "A, a"\n<b, ~"o, ld"~"né\n""w"""~, 5" nail\n>c, 3, C\n',
    "doubled.csv": 'id,input,expected\r\r\na,A,1\r\r\n<b,B,~~"né\r\r\n""w"""~\r\r\n>c,C,3\r\r\n',
    "mac.tsv": 'id\tinput\texpected\ra\tA,a\t1\rc\tC\t3\r<b\tB\t~2~"né\r""w"""~>',
}
NEW = 'né\n"w"'


def written(name, text):
    Path(name).write_bytes(text.encode())
    return read_dataset_file(Path(name).absolute())


@pytest.mark.parametrize("name", FILES)
def test_only_the_bytes_of_the_cell_or_the_case_change(name):
    start, old, new, end = FILES[name].replace("<", "").replace(">", "").split("~")
    file = written(name, start + old + end)
    texts = file.fields("b")
    column = next(column for column in texts if column.lower() == "expected")
    assert file.edit("b", texts) is None
    assert file.edit("b", texts | {column: NEW}).expected == NEW
    assert Path(name).read_bytes() == (start + new + end).encode()
    assert read_dataset_file(file.path).cases == load_dataset(name).cases

    read_dataset_file(file.path).remove("b")
    assert Path(name).read_bytes() == (FILES[name].partition("<")[0] + FILES[name].partition(">")[2]).encode()
    for left in [["c"]] if name == "nested.json" else [["c"], []]:  # the last case of a nested list cannot be removed
        file = read_dataset_file(file.path)
        file.remove(file.cases[0].id)
        assert [case.id for case in read_dataset_file(file.path).cases] == left
    assert [path.name for path in Path().iterdir()] == [name]


def test_a_file_with_one_column_and_a_case_without_an_id():
    file = written("cases.csv", "input\nHello, you\nBye\n")
    edited = file.edit(file.cases[0].id, {"input": "Hi; you"})
    assert Path("cases.csv").read_text() == 'input\n"Hi; you"\nBye\n'
    assert edited.id != file.cases[0].id and load_dataset("cases.csv").cases == [edited, file.cases[1]]


def test_text_stays_text_and_json_stays_json():
    file = written(
        "cases.jsonl", '{"id": "a", "input": "7", "expected": 7, "tags": ["x"], "note": "one\\r\\ntwo", "n": 1}'
    )
    texts = {"input": "8", "expected": "8", "tags": '[\n "y", "z"]', "note": "one\ntwo", "n": " "}
    file.edit("a", texts)
    saved = {"id": "a", "input": "8", "expected": 8, "tags": ["y", "z"], "note": "one\r\ntwo", "n": None}
    assert Path("cases.jsonl").read_text() == json.dumps(saved)


def test_a_goal_is_edited_as_any_other_field():
    assert written("goals.csv", "id,goal\na,Get a refund\n").edit("a", {"goal": "Cancel"}).goal == "Cancel"


@pytest.mark.parametrize(
    ("name", "texts", "cause"),
    [
        ("cases.jsonl", {"id": "b"}, "duplicate ids"),
        ("cases.jsonl", {"input": ""}, "has no 'input'"),
        ("cases.jsonl", {"assert": "[oops"}, "'assert' is not valid JSON"),
        ("cases.jsonl", {"assert": '[{"type": "similar"}]'}, "kinds of assertion"),
        ("cases.csv", {"id": "id", "input": "input"}, "would not read back"),
        ("cases.csv", {"input": "=HYPERLINK(1)"}, "as a formula"),
        ("cases.csv", {"other": "x"}, "would not read back"),
    ],
)
def test_an_edit_that_would_spoil_the_file_is_refused(name, texts, cause):
    jsonl = '{"id": "a", "input": "A", "assert": ["contains: A"]}\n{"id": "b", "input": "B"}\n'
    file = written(name, "id,input\na,A\nb,B\n" if name.endswith("csv") else jsonl)
    with pytest.raises(CheckreinError, match=cause):
        file.edit("a", texts)
    assert Path(name).read_bytes() == file.content


def test_a_formula_is_escaped_in_a_row_from_a_trace_and_a_negative_number_is_not_one():
    file = written("cases.csv", "id,input,from_trace\na,'=1,a\nb,B,\n")
    assert file.fields("a")["input"] == "=1" and file.edit("a", {"input": "=2"}).input == "=2"
    read_dataset_file(file.path).edit("b", {"input": "-5"})
    assert Path("cases.csv").read_text() == "id,input,from_trace\na,'=2,a\nb,-5,\n"


def test_of_several_changes_to_the_same_content_only_one_is_saved():
    file = written("cases.csv", "id,input\n" + "".join(f"c{n},old\n" for n in range(8)))
    with ThreadPoolExecutor(8) as pool:
        errors = [each.exception() for each in [pool.submit(file.edit, f"c{n}", {"input": "new"}) for n in range(8)]]
    assert [case.input == "new" for case in load_dataset("cases.csv")] == [error is None for error in errors]
    assert sum(isinstance(error, ConflictError) for error in errors) == 7
    with pytest.raises(ConflictError, match="has changed"):
        file.remove("c0")


def test_a_reader_or_a_failure_finds_the_whole_old_file_and_its_mode_is_kept(monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    file = written("cases.csv", "id,input\na,A\nb,B\n")
    file.path.chmod(0o640)
    with monkeypatch.context() as patch, pytest.raises(CheckreinError, match="No space left"):
        patch.setattr("os.fsync", full_disk)
        file.remove("a")
    with file.path.open("rb") as reader:
        file.remove("a")
        assert reader.read() == file.content
    assert stat.S_IMODE(file.path.stat().st_mode) == 0o640 and list(Path().iterdir()) == [Path("cases.csv")]


@pytest.mark.parametrize("name", ["cases.yaml", "yaml.json5", "cases.xlsx", "cases.parquet", "cases.csv.gz", "foo.csv"])
def test_other_formats_are_only_read(name):
    frame, path = pd.DataFrame([{"input": "Hi"}]), Path(name)
    writers = {".xlsx": frame.to_excel, ".parquet": frame.to_parquet}
    contents = {".gz": gzip.compress(b"input\nHi\n"), ".csv": b"input,__expected\nHi,Hello\n"}
    writers.get(path.suffix, lambda path: path.write_bytes(contents.get(path.suffix, b"- input: Hi  # kept\n")))(path)
    file = read_dataset_file(path.absolute())
    assert file.read_only and file.cases == load_dataset(name).cases
    with pytest.raises(CheckreinError, match="cannot be changed"):
        file.remove(file.cases[0].id)


@pytest.mark.parametrize(
    "config",
    [
        "tests: [{vars: {q: 'file://../secret.txt'}}]",
        "tests: [{vars: {q: 'file://linked.txt'}}]",
        "tests: [{vars: {q: Hi}, assert: [{type: equals, value: 'file://../secret.txt'}]}]",
        "{prompts: ['file://../secret.txt'], tests: [{vars: {q: Hi}}]}",
        "{providers: [echo], tests: ['file://link*.csv']}",
    ],
)
def test_promptfoos_references_do_not_lead_out_of_the_folder(config):
    Path("datasets").mkdir()
    for suffix in ("txt", "csv"):
        Path(f"secret.{suffix}").write_text("q,__expected\nsecret,1\n")
        Path(f"datasets/linked.{suffix}").symlink_to(f"../secret.{suffix}")
    with pytest.raises(CheckreinError, match="outside the folder datasets"):
        written("datasets/tests.yaml", config)
    assert "secret" in repr(load_dataset("datasets/tests.yaml").cases)


def test_a_reference_inside_the_folder_is_read_again_when_it_changes():
    Path("q.txt").write_text("First")
    file = written("tests.yaml", "tests: [{vars: {q: 'file://q.txt'}}]")
    Path("q.txt").write_text("Second, longer")
    assert [each.cases[0].input for each in (file, read_dataset_file(file.path))] == ["First", "Second, longer"]


def test_a_list_that_is_typed_into_an_empty_cell_is_a_list():
    (path := Path("cases.jsonl")).write_text('{"id": "a", "input": "A"}\n')
    assert read_dataset_file(path).edit("a", {"expected": '["refund", "30 days"]'}).expected == ["refund", "30 days"]


def test_a_removal_that_would_leave_an_unreadable_file_is_refused():
    (path := Path("cases.json")).write_text(text := '{"cases": [{"id": "a", "input": "A"}]}')
    with pytest.raises(CheckreinError, match="could not be read without this case"):
        read_dataset_file(path).remove("a")
    assert path.read_text() == text
