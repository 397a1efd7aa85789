"""CSV and TSV as spreadsheets save them. Python's csv module writes the inputs, and reads the outputs."""

import codecs
import csv
import io
import json
import random

import pytest
from command_line import LLAMA, json_lines

FLAGS = ["--max-tokens", 3, "--threads", 1]
HEADER = ["sku", "text"]
ROWS = [["07", 'Red, "large" cup'], [" 8 ", "two\nlines; \u4e2d"], ["=9", "plain"]]
PROMPTS = [row[1] for row in ROWS]


def saved(rows, ending="\n", **dialect) -> str:
    text = io.StringIO(newline="")
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue().replace("\r\n", ending)


def read(text: str, delimiter=",") -> list[list[str]]:
    return list(csv.reader(io.StringIO(text.removeprefix("\ufeff"), newline=""), delimiter=delimiter, strict=True))


def run(unspool, content, *flags, name="q.csv", status=0) -> tuple[str, str]:
    path = unspool.file(name, content if isinstance(content, bytes) else content.encode())
    return unspool.run("generate", LLAMA, "--input", path, *FLAGS, *flags, status=status)


def cells_for(unspool, prompts) -> list[str]:
    texts = [
        result["choices"][0]["text"] for result in unspool.results(LLAMA, [{"prompt": p} for p in prompts], *FLAGS)
    ]
    return [f"'{text}" if text.lstrip(" \t\r\n").startswith(tuple("=+-@")) else text for text in texts]


PLAIN = saved([HEADER, *ROWS])
FORMS = {
    "plain": ("q.csv", PLAIN, ","),
    "no last newline": ("q.CSV", PLAIN[:-1], ","),
    "all in quotes": ("q.csv", saved([HEADER, *ROWS], quoting=csv.QUOTE_ALL), ","),
    "excel": ("q.csv", saved([HEADER, *ROWS], "\r\n").encode("utf-8-sig"), ","),
    "old mac": ("q.csv", saved([HEADER, *ROWS], "\r"), ","),
    "semicolons": ("q.csv", saved([HEADER, *ROWS], delimiter=";", quoting=csv.QUOTE_ALL), ";"),
    "tsv": ("q.tsv", saved([HEADER, *ROWS], delimiter="\t"), "\t"),
    "unicode text": ("q.csv", saved([HEADER, *ROWS], "\r\n", delimiter="\t").encode("utf-16"), "\t"),
    "title": ("q.csv", "Products, all\n\n" + saved([HEADER, *ROWS], delimiter=";"), ";"),
    "padded title": ("q.csv", "Products,\n,\n" + PLAIN, ","),
    "trailing delimiters": ("q.csv", saved([HEADER, *([*row, ""] for row in ROWS)]), ","),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_output_is_the_same_table_with_one_more_column(unspool, form):
    name, content, delimiter = FORMS[form]
    rows = [[*row, cell] for row, cell in zip(ROWS, cells_for(unspool, PROMPTS), strict=True)]
    assert read(run(unspool, content, "--column", "text", name=name)[0], delimiter) == [[*HEADER, "output"], *rows]
    lines = json_lines(run(unspool, content, "--column", "text", "--json", name=name)[0])
    assert lines == unspool.results(LLAMA, [{"prompt": prompt} for prompt in PROMPTS], *FLAGS)


def test_the_output_opens_as_the_input_did(unspool):
    out = run(unspool, codecs.BOM_UTF8 + b"sep=;\r\na,b;text\r\n1,2;x\r\n", "--column", "text", "--max-tokens", 0)[0]
    assert out == "\ufeffsep=;\r\na,b;text;output\r\n1,2;x;\r\n"


@pytest.mark.parametrize(
    ("name", "content", "column", "prompts"),
    [
        ("q.csv", "sku, TEXT\u00a0\n1,a\n", "text", ["a"]),
        ("q.csv", "Gr\u00f6\u00dfe,b\na,1\n", "GRO\u0308SSE", ["a"]),
        ("q.csv", "Text,text\na,b\n", "text", ["b"]),
        ("q.csv", 'sku, text\n1, a\n2, "b, c"\n', "text", ["a", "b, c"]),
        ("q.csv", 'sku,text\n1,5" disk\n2,"a\r\nb"\n', "text", ['5" disk', "a\nb"]),
        ("q.csv", "sku,text\n1,a\n\ufeffsku,text\n2,b\n", "text", ["a", "b"]),
        ("q.tsv", 'sku\ttext\n1\t"Hi," he said\n2\t"b\n', "text", ['"Hi," he said', '"b']),
        ("q.csv", 'text\n"a, b"\nc\n', None, ["a, b", "c"]),
        ("q.csv", "Review\na, b\nc; d\n,\ne\n", None, ["a, b", "c; d", "e"]),
        ("q.csv", "text;;\na;;\n", None, ["a"]),
        ("q.csv", "All of our reviews\n\ntext\na, b\nc, d\n", "text", ["a, b", "c, d"]),
    ],
)
def test_the_prompts_are_found(unspool, name, content, column, prompts):
    flags = ["--json", "--echo", *(["--column", column] if column else [])]
    found = json_lines(run(unspool, content, *flags, name=name)[0])
    expected = unspool.results(LLAMA, [{"prompt": prompt} for prompt in prompts], *FLAGS, "--echo")
    assert [line["prompt_token_ids"] for line in found] == [line["prompt_token_ids"] for line in expected]


def test_empty_short_and_failed_rows_keep_their_places(unspool):
    table = [["text", "note"], [], ["", ""], ["", "n"], ["a"], ["x" * 300, "n"]]
    out, log = run(unspool, saved(table), "--column", "text", status=2)
    assert read(out)[1:] == [[], ["", "", ""], ["", "n", ""], ["a", "", *cells_for(unspool, "a")], [*table[5], ""]]
    assert "1 done, 1 failed" in log and "q.csv: row 6: " in log and "1 of 5 rows have no prompt" in log


@pytest.mark.parametrize(
    ("content", "column", "cause"),
    [
        (PLAIN, None, "several columns (sku,text); name the one with the prompts with --column"),
        ("sku;text\n1;a\n", None, "--column"),
        ("Products\nsku;text\n1;a\n", None, "may be a title"),
        ("Products\ntext\na\n", None, "may be a title"),
        ("Once upon a time\nb\n", None, "may be a title or a prompt"),
        ("Text\nsku,text\n1,a\n", "text", "may be a title"),
        (PLAIN, "name", "starts with: sku,text"),
        ("text,text\na,b\n", "text", "columns 1 and 2"),
        ("text,Output\na,b\n", "text", "--output-column"),
        ("sku,text\n1,a\n2,b, c\n", "text", "row 3 has 3 cells"),
        ('sku,text\n1,"a\n2,b\n', "text", "row 2: a cell starts with a quote"),
        ('sku,text\n1,"a" b\n2,"c"\n', "text", "row 2: a cell starts with a quote"),
        (b"sku,text\ncaf\xe9,a\n", "text", "line 2 is not valid UTF-8"),
    ],
)
def test_an_ambiguous_table_runs_nothing(unspool, content, column, cause):
    out, log = run(unspool, content, *(["--column", column] if column else []), status=2)
    assert out == "" and cause in log


def test_an_output_can_be_the_next_input(unspool):
    out = run(unspool, "text,output\na,b\n", "--column", "output", "--output-column", "second")[0]
    assert read(out) == [["text", "output", "second"], ["a", "b", *cells_for(unspool, "b")]]
    assert "--json" in run(unspool, "text\na\n", "--n", 2, status=2)[1]


@pytest.mark.parametrize("sign", "=+-@")
def test_a_models_text_is_never_a_formula(unspool, sign):
    token = json.loads((LLAMA / "tokenizer.json").read_bytes())["model"]["vocab"][sign]
    bias = ["--logit-bias", f"{token}=100"]
    assert run(unspool, "text\na\n", *bias)[0] == f"text,output\na,'{sign * 3}\n"
    assert run(unspool, "a\n", *bias, name="q.txt")[0] == f"{sign * 3}\n"


@pytest.mark.parametrize("delimiter", ",;\t")
def test_any_cells_come_back(unspool, delimiter):
    generator = random.Random(1)
    pieces = [*",;\t|\"' =a\u00e9", "\n", "\r\n", "\r"]
    rows = [["".join(generator.choices(pieces, k=generator.randrange(6))) for _ in range(3)] for _ in range(300)]
    text = io.StringIO(newline="")
    csv.writer(text, delimiter=delimiter).writerows([["x", "text", "y"], *rows])
    assert [row[:-1] for row in read(run(unspool, text.getvalue(), "--column", "text")[0], delimiter)[1:]] == rows


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_table_that_stopped_at_any_byte_ends_the_same(unspool, ending):
    content = saved([HEADER, *ROWS[:2], [], ROWS[2]], ending).encode("utf-8-sig")
    words = [content, "--column", "text", "--output", "out"]
    run(unspool, *words)
    output = unspool.folder / "out"
    whole = output.read_bytes()
    marks = [at for at, byte in enumerate(whole) if byte in b"\r\n"]
    for size in {0, 2, *marks, *(at + 1 for at in marks)}:
        output.write_bytes(whole[:size])
        run(unspool, *words, "--resume")
        assert output.read_bytes() == whole, size


def test_a_table_resumes_only_into_its_own_cells(unspool):
    words = ["--column", "text", "--output", "out", "--resume", "--temperature", 5, "--ignore-eos"]
    run(unspool, saved([HEADER, ROWS[0]]), *words)
    output = unspool.folder / "out"
    first = output.read_bytes()
    for other, cause in [(b"milk\neggs", "header"), (first.replace(b"07", b"08"), "row 2")]:
        output.write_bytes(other)
        assert cause in run(unspool, PLAIN, *words, status=2)[1]
        assert output.read_bytes() == other
    output.write_bytes(first)
    run(unspool, PLAIN, *words)
    assert output.read_bytes().startswith(first) and len(read(output.read_bytes().decode())) == 4
