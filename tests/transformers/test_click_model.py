"""The parts of the example that need no GPU."""

import gzip
import importlib.util
import sys
from pathlib import Path

import pytest
import torch

spec = importlib.util.spec_from_file_location("click_model", Path(__file__).parents[2] / "examples/click_model.py")
example = importlib.util.module_from_spec(spec)
spec.loader.exec_module(example)

LINE = "\t".join(["1", "-2", "", *["7.0"] * 11, "ff", *["68fd1e64"] * 24, ""])


@pytest.mark.parametrize(("name", "ending", "start"), [("a.tsv", "\n", ""), ("a.txt.gz", "\r\n", "\ufeff")])
def test_criteo_rows_are_read(tmp_path, name, ending, start):
    content = (start + LINE + ending * 2 + "0" + LINE[1:]).encode()
    (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    clicks = example.read_clicks(tmp_path / name, 10)
    assert clicks.labels.tolist() == [1, 0]
    assert clicks.counts[1, :3].tolist() == [-2, 0, 7]
    assert clicks.categories[1, [0, 1, 25]].tolist() == [255, 0x68FD1E64, example.MISSING]


@pytest.mark.parametrize(
    ("line", "message"), [("1,2", "40 fields"), ("2" + LINE[1:], "label"), (LINE + "zz", "base 16: 'zz'")]
)
def test_a_bad_row_is_named(tmp_path, line, message):
    (tmp_path / "a.tsv").write_text(f"{LINE}\n{line}\n")
    with pytest.raises(ValueError, match=f"line 2: .*{message}"):
        example.read_clicks(tmp_path / "a.tsv", 10)


def test_the_area_under_the_curve_counts_pairs():
    torch.manual_seed(0)
    scores, labels = torch.randint(9, (200,)).float(), torch.randint(2, (200,))
    margins = scores[labels == 1, None] - scores[labels == 0]
    assert example.area_under_curve(scores, labels) == pytest.approx(float((margins.sign() + 1).mean() / 2))


def test_it_finds_the_planted_signal_and_says_that_it_is_synthetic(monkeypatch, capsys):
    flags = "--layer torch --device cpu --rows 30000 --buckets 1000 --batch 256 --width 4"
    monkeypatch.setattr(sys, "argv", ["click_model.py", *flags.split()])
    example.main()
    output = capsys.readouterr().out
    assert "synthetic" in output
    assert float(output.split()[-1]) > 0.62
