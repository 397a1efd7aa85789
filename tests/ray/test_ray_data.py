"""Batch jobs on a cluster, against `unspool generate` in one process."""

import contextlib
import json
import os
import random
import signal
import socket
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import local_cluster
import pyarrow as pa
import pyarrow.parquet
import pytest
import ray.data
from tripwire import stage_that_stops

import unspool.ray
from unspool.ray import _data

PATIENCE = 300
KINDS = [
    {},
    {"temperature": 0.9},
    {"temperature": 1.0, "top_k": 20, "seed": 2**64 - 1},
    {"temperature": 1.0, "n": 3, "seed": 5},
    {"num_beams": 3, "n": 2},
    {"max_tokens": 3, "logprobs": 2},
    {"stop": ["e", "t"], "repetition_penalty": 1.3},
    {"top_p": 1.5},
    {"prompt": None},
]
SCHEMA = pa.schema(
    {"id": pa.int64(), "prompt": pa.string(), "seed": pa.uint64(), "stop": pa.list_(pa.string())}
    | dict.fromkeys(["top_k", "n", "num_beams", "max_tokens", "logprobs"], pa.int64())
    | dict.fromkeys(["temperature", "top_p", "repetition_penalty"], pa.float64())
)


def prompts(count):
    words, draw = ["def ", "the ", "return ", "x", "(", "\t", "é", "ß"], random.Random(1)
    return [f"{index} " + "".join(draw.choices(words, k=draw.randint(1, 30))) for index in range(count)]


def in_one_process(model, requests, *flags):
    command = [sys.executable, "-m", "unspool", "generate", model, "--input", "-", "--input-format", "jsonl", "--json"]
    lines = "".join(json.dumps(request) + "\n" for request in requests)
    run = subprocess.run([*command, "--device", "cpu", *flags], input=lines, capture_output=True, text=True)
    results = [json.loads(line) for line in run.stdout.splitlines()]
    assert len(results) == len(requests), run.stderr
    return results


def bits(floats):
    return struct.pack(f"{len(floats)}f", *floats)


def assert_same(row, expected):
    if "error" in expected:
        assert row["error"]["param"] == expected["error"]["param"]
        assert row["result"] is None and row["generated_text"] is None
        return
    result = row["result"]
    assert row["error"] is None
    assert row["generated_text"] == expected["choices"][0]["text"]
    assert (result["prompt_tokens"], result["seed"]) == (expected["prompt_tokens"], expected.get("seed"))
    for ours, theirs in zip(result["choices"], expected["choices"], strict=True):
        for key in ("text", "token_ids", "finish_reason"):
            assert ours[key] == theirs[key]
        assert bits(ours["logprobs"]) == bits(theirs["logprobs"])
        for top, wanted in zip(ours["top_logprobs"], theirs.get("top_logprobs", []), strict=True):
            assert [(t["id"], bits([t["logprob"]])) for t in top] == [(t["id"], bits([t["logprob"]])) for t in wanted]


def test_the_manuals_job(cluster, tiny, examples, tmp_path):
    lines = prompts(600)
    (tmp_path / "prompts.txt").write_text("\n".join(lines))
    exec(examples["batch"].replace("/shared", str(tmp_path)), {})

    rows = pyarrow.parquet.read_table(tmp_path / "results").to_pylist()
    rows.sort(key=lambda row: int(row["text"].split()[0]))
    assert [row["text"] for row in rows] == lines
    expected = in_one_process(tiny, [{"prompt": line} for line in lines], "--max-tokens", "32", "--logprobs", "0")
    for row, wanted in zip(rows, expected, strict=True):
        assert_same(row, wanted)


@pytest.mark.parametrize(("victim", "batch_size"), [("process", 7), ("machine", 32)])
def test_a_job_survives_a_killed_worker(cluster, tiny, tmp_path, monkeypatch, victim, batch_size):
    requests = [{"prompt": prompt} | KINDS[index % len(KINDS)] for index, prompt in enumerate(prompts(200))]
    table = pa.Table.from_pylist([{"id": index} | request for index, request in enumerate(requests)], SCHEMA)
    monkeypatch.setattr(ray.data.DataContext.get_current().execution_options, "preserve_order", True)

    def kill_the_worker_that_stops(listener):
        with listener.accept()[0] as worker:
            worker.settimeout(PATIENCE)
            place = json.loads(worker.makefile().readline())
            if victim == "process":
                os.kill(place["pid"], signal.SIGKILL)
            else:
                (node,) = (node for node in cluster.worker_nodes if node.node_id == place["node"])
                cluster.remove_node(node, allow_graceful=False)
            with contextlib.suppress(ConnectionResetError):
                assert worker.recv(1) == b""

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as threads:
        listener.settimeout(PATIENCE)
        monkeypatch.setattr(_data, "Generate", stage_that_stops(100, listener.getsockname()[1], tmp_path / "stopped"))
        killed = threads.submit(kill_the_worker_that_stops, listener)
        options = {"batch_size": batch_size, "engine": {"threads": 1, "context": 256}}
        job = unspool.ray.generate(ray.data.from_arrow(table), tiny, max_tokens=12, seed=7, **options)
        rows = [row for batch in job.iter_batches(batch_format="pyarrow") for row in batch.to_pylist()]
        killed.result()
    if victim == "machine":
        local_cluster.add_worker(cluster)

    assert [row["id"] for row in rows] == list(range(200))
    assert sum(row["error"] is not None for row in rows) == 44
    expected = in_one_process(tiny, requests, "--max-tokens", "12", "--seed", "7", "--logprobs", "0")
    for row, wanted in zip(rows, expected, strict=True):
        assert_same(row, wanted)


def test_embed_gives_each_row_the_vector_of_one_process(cluster):
    model = Path(__file__).resolve().parents[1] / "data/pooling/bert"
    texts = [*prompts(40), None, "the tide " * 60]
    rows = ray.data.from_arrow(pa.table({"id": range(len(texts)), "body": texts}))
    stage = unspool.ray.embed(rows, model, column="body", workers=1, batch_size=16, truncate=True, dimensions=8)
    *results, missing, long = sorted(stage.take_all(), key=lambda row: row["id"])
    with unspool.Model(model, device="cpu") as own:
        expected = own.embed([*texts[:40], texts[41]], truncate=True, dimensions=8)
    assert [list(row["embedding"]) for row in (*results, long)] == expected.tolist()
    assert (missing["embedding"], missing["error"]["param"]) == (None, "body")
    assert long["truncated_tokens"] > 0 and long["error"] is None


def test_the_manuals_embedding_job(cluster, examples, tmp_path):
    (tmp_path / "prompts.txt").write_text("\n".join(prompts(20)))
    exec(examples["embed"].replace("/shared", str(tmp_path)), {})
    rows = pyarrow.parquet.read_table(tmp_path / "results").to_pylist()
    assert sorted(row["text"] for row in rows) == sorted(prompts(20))
    assert all(row["embedding"] and row["error"] is None for row in rows)
