"""A model that says what a real template writes for a call gets that call back, and so does the real Granite."""

import json
import os
import re
import subprocess

from generate_command import generate
from llama_cpp_source import TEMPLATES
from scripted import scripted
from transformers.utils.chat_template_utils import render_jinja_template

# These must work, with the special tokens of this format. Any other may be refused instead.
KNOWN = {
    "NousResearch-Hermes-3-Llama-3.1-8B-tool_use": "hermes",
    "Qwen-Qwen2.5-7B-Instruct": "hermes",
    "Qwen-Qwen3-0.6B": "hermes",
    "ibm-granite-granite-4.0": "hermes",
    "Qwen3-Coder": "qwen_xml",
    "Qwen3.5-4B": "qwen_xml",
    "GLM-4.6": "glm",
    "GLM-4.7-Flash": "glm",
    "meta-llama-Llama-3.1-8B-Instruct": "llama",
    "mistralai-Mistral-Nemo-Instruct-2407": "nemo",
    "mistralai-Ministral-3-14B-Reasoning-2512": "mistral",
    "Mistral-Small-3.2-24B-Instruct-2506": "mistral_ids",
    "google-gemma-4-31B-it": "gemma",
    "openai-gpt-oss-120b": "harmony",
}
ARGUMENTS = {"code": '  if a < b:\n\tprint("é\\n")\n', "count": -3, "force": True, "id": "42", "tags": [{"k": 1.5}]}
TYPES = {str: "string", int: "integer", bool: "boolean", list: "array"}
USER = {"role": "user", "content": "Hello"}
KEYWORDS = {"bos_token": "", "enable_thinking": True}
END_OF_CALL = ("</tool_call>", "<tool_call|>", "}]", "}")


def tool(name, description, **types):
    properties = {key: {"type": kind, "description": key} for key, kind in types.items()}
    parameters = {"type": "object", "properties": properties, "required": list(types)}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


TOOLS = [tool("edit_file", "Edits", **{key: TYPES[type(value)] for key, value in ARGUMENTS.items()})]


def assistant(call):
    function = {"name": call["name"], "arguments": call["arguments"]}
    calls = [{"id": call["id"], "type": "function", "function": function}]
    return {"role": "assistant", "content": "", "tool_calls": calls}


def result_of(call, content):
    return {"role": "tool", "tool_call_id": call["id"], "content": content}


def own_reply(source):
    """What the template writes after its generation prompt, up to the end of the call. None if it writes no call."""
    call = {"id": "abcdefghi", "name": "edit_file", "arguments": ARGUMENTS}
    message = assistant(call) | {"reasoning_content": "Why.", "thinking": "Why."}
    try:
        prompt, whole = (
            render_jinja_template(
                [messages], TOOLS, chat_template=source, add_generation_prompt=is_open, eos_token="", **KEYWORDS
            )[0][0]
            for messages, is_open in (([USER], True), ([USER, message], False))
        )
    except Exception:
        return None
    prompt, whole = prompt.rpartition("Hello")[2], whole.rpartition("Hello")[2]
    shared = re.sub("<[^>]*$", "", os.path.commonprefix([prompt, whole]))  # Not half a marker.
    reply = whole[len(shared) :]
    if "print" not in reply:
        return None
    # QwQ's prompt opens reasoning that its earlier turns leave out.
    if prompt.endswith("<think>\n") and "</think>" not in reply:
        reply = "Why.\n</think>\n\n" + reply
    ends = [reply.rindex(end) + len(end) for end in END_OF_CALL if end in reply]
    return reply[: max(ends, default=len(reply))]


def first_result(unspool_bin, model, request):
    command = [unspool_bin / "unspool", "generate", model, "--json", "--input", "-", "--input-format", "jsonl"]
    done = subprocess.run(command, input=json.dumps(request), capture_output=True, text=True, timeout=600)
    return json.loads(done.stdout)


def test_each_real_template_reads_its_own_call_or_is_refused(unspool_bin, tmp_path, subtests):
    paths = sorted(TEMPLATES.glob("*.jinja"))
    assert {path.stem for path in paths} >= KNOWN.keys(), "run scripts/test-transformers, which fetches them"
    for path in paths:
        source = path.read_text()
        reply = own_reply(source)
        if reply is None and path.stem not in KNOWN:
            continue
        with subtests.test(path.stem):
            model = scripted(tmp_path / path.stem, reply, form=KNOWN.get(path.stem, "none"), template=source)
            request = {"messages": [USER], "tools": TOOLS, "chat_template_kwargs": KEYWORDS, "max_tokens": 300}
            result = first_result(unspool_bin, model, request)
            if "error" in result and path.stem not in KNOWN:
                assert result["error"]["param"] == "tools"
                continue
            choice = result["choices"][0]
            assert (choice["text"], choice["finish_reason"]) == ("", "tool_calls"), reply
            assert choice.get("reasoning") == ("Why." if "Why." in reply else None)
            [call] = choice["tool_calls"]
            assert (call["name"], call["arguments"]) == ("edit_file", ARGUMENTS)
            request["messages"] += [assistant(call), result_of(call, "Done")]
            assert "error" not in first_result(unspool_bin, model, request | {"max_tokens": 1})


def test_granite_calls_a_tool_and_uses_its_result(unspool_bin):
    model = "ibm-granite/granite-3.1-1b-a400m-instruct"
    tools = [
        tool("get_time", "Get the time in a time zone", zone="string"),
        tool("get_weather", "Get the weather in a city", city="string"),
    ]
    request = {"messages": [{"role": "user", "content": "What is the weather in Oslo?"}], "tools": tools}
    [choice] = generate(unspool_bin, model, [request | {"max_tokens": 60}])
    [call] = choice["tool_calls"]
    assert (call["name"], call["arguments"], choice["finish_reason"]) == ("get_weather", {"city": "Oslo"}, "tool_calls")
    request["messages"] += [assistant(call), result_of(call, '{"celsius": 17, "sky": "cloudy"}')]
    [choice] = generate(unspool_bin, model, [request | {"max_tokens": 60}])
    assert "17" in choice["text"]
