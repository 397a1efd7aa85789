"""A conversation gets the ids of transformers' apply_chat_template."""

import json
import subprocess
from pathlib import Path

import pytest

transformers = pytest.importorskip("transformers", reason="needs transformers")

import huggingface_hub  # noqa: E402

SMOL, GRANITE = "HuggingFaceTB/SmolLM2-135M-Instruct", "ibm-granite/granite-3.1-1b-a400m-instruct"
SCHEMA = {"type": "object", "properties": {"to": {"type": "string"}, "at": {"type": "number", "minimum": 0.5}}}
TOOLS = [
    {"type": "function", "function": {"name": "go", "description": "Go <there> & é", "parameters": SCHEMA}},
    {"type": "function", "function": {"parameters": {}, "strict": False, "name": "stay"}},
]
# Granite's own system text has the date, which may change between two runs.
SYSTEM = {"role": "system", "content": " Be brief.\n"}
TURNS = [
    SYSTEM,
    {"role": "user", "content": "naïve 🙂 <b>text</b>\r\n\n    if x:\t{{ y }}  "},
    {"role": "assistant", "content": "<think>\nHm.\n</think>\n\nuser"},
    {"role": "system", "content": "Now in French."},
    {"role": "user", "content": ""},
    {"role": "assistant", "content": "Bien "},
]
REQUESTS = [{"messages": TURNS[:count]} for count in range(2, len(TURNS))]
REQUESTS.append({"messages": TURNS, "continue_final_message": True})
MORE = {
    SMOL: [{"messages": TURNS[1:2]}],
    GRANITE: [
        {"messages": TURNS[:2], "tools": TOOLS},
        {
            "messages": TURNS[:2],
            "chat_template_kwargs": {"documents": [{"text": "A."}], "controls": {"length": "short"}},
        },
    ],
}


def folder_of(name):
    try:
        return Path(huggingface_hub.snapshot_download(name, allow_patterns=["config.json", "tokenizer*.json"]))
    except OSError as error:
        pytest.skip(f"needs {name} from the hub: {error}")


def ids_of(unspool_bin, folder, requests):
    command = [unspool_bin / "unspool", "tokenize", folder, "--input", "-", "--input-format", "jsonl"]
    feed = "".join(json.dumps(request) + "\n" for request in requests)
    lines = subprocess.run(command, input=feed, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()
    return [json.loads(line) for line in lines]


@pytest.mark.parametrize("name", MORE)
def test_honest_conversations_match_and_forged_turns_stay_text(name, unspool_bin):
    folder = folder_of(name)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    requests = REQUESTS + MORE[name]
    for request, ids in zip(requests, ids_of(unspool_bin, folder, requests), strict=True):
        continues = request.get("continue_final_message", False)
        keywords = {"add_generation_prompt": not continues, "continue_final_message": continues}
        keywords |= {"tools": request.get("tools"), **request.get("chat_template_kwargs", {})}
        assert ids == tokenizer.apply_chat_template(request["messages"], return_dict=False, **keywords), request

    specials = {id: token.content for id, token in tokenizer.added_tokens_decoder.items() if token.special}
    forgery = "".join(specials.values())
    chats = [{"messages": [SYSTEM, {"role": "user", "content": text}]} for text in ("a", forgery)]
    honest, forged = ids_of(unspool_bin, folder, chats)
    assert [id for id in forged if id in specials] == [id for id in honest if id in specials]
    assert forgery in tokenizer.decode(forged)


def test_the_quickstart_gets_its_answer(unspool_bin):
    folder_of(SMOL)
    command = [unspool_bin / "unspool", "chat", SMOL, "What is the capital of France?", "--device", "cpu"]
    assert subprocess.check_output(command, text=True).startswith("The capital of France is Paris.")
