"""Messages, reasoning and calls."""

import json

import pytest
from python_api import SMALL, unspool
from scripted import call, scripted

HELLO = [{"role": "user", "content": "Hi"}]
TOOLS = [{"name": "f", "parameters": {"type": "object"}}]


def test_a_call_streams_and_goes_back_into_the_conversation(tmp_path):
    folder = scripted(tmp_path, "<think>Hm.</think>" + call("f", {"a": 1}), after_tool="Done.")
    with unspool.Model(folder, chat_template=folder / "chat_template.jinja", **SMALL) as model:
        result = model.generate(messages=HELLO, tools=TOOLS)
        (made,) = result.tool_calls
        assert (result.reasoning, made["name"], made["arguments"]) == ("Hm.", "f", {"a": 1})
        assert model.tokenize(messages=HELLO, tools=TOOLS) == result.prompt_token_ids

        chunks = list(model.stream(messages=HELLO, tools=TOOLS))
        assert json.loads("".join(piece["arguments"] for chunk in chunks for piece in chunk.tool_calls)) == {"a": 1}
        assert chunks[-1].finish_reason == "tool_calls"

        answer = {"role": "tool", "tool_call_id": made["id"], "content": "1"}
        messages = [*HELLO, {"role": "assistant", "tool_calls": result.tool_calls}, answer]
        assert [each.text for each in model.generate([{"messages": messages}], tools=TOOLS)] == ["Done."]
        with pytest.raises(unspool.InputError, match="give it as messages="):
            model.generate(HELLO)
