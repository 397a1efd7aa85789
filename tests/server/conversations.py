"""One conversation in each of the three chat protocols."""

import json

from scripted import call
from serving import Response, strict_json

CHAT, RESPONSES, MESSAGES = "/v1/chat/completions", "/v1/responses", "/v1/messages"
QUESTION = "Is it wet in Oslo?"
THOUGHT, TEXT, ANSWER = "They ask about rain.", "Let me look.", "Yes, bring a coat."
# Keys are not in alphabetical order, so that any sorting shows.
ARGUMENTS = [{"town": "Tromsø", "days": 2}, {"town": "Bergen", "days": 7}]
SCHEMA = {
    "type": "object",
    "properties": {"town": {"type": "string"}, "days": {"type": "integer"}},
    "required": ["town", "days"],
    "additionalProperties": False,
}
FUNCTION = {"name": "weather", "description": "The forecast", "parameters": SCHEMA}
CALLING = f"<think>\n{THOUGHT}\n</think>\n\n{TEXT}\n" + "\n".join(call("weather", each) for each in ARGUMENTS)

USER = {"role": "user", "content": QUESTION}
ASK = {
    CHAT: {"messages": [USER]},
    RESPONSES: {"input": QUESTION},
    MESSAGES: {"messages": [USER], "max_tokens": 500},
}
TOOLS = {
    CHAT: [{"type": "function", "function": FUNCTION}],
    RESPONSES: [{"type": "function"} | FUNCTION],
    MESSAGES: [{"name": "weather", "description": "The forecast", "input_schema": SCHEMA}],
}


def named_events(response: Response) -> list[dict]:
    """Of a stream in which each event's name must be its type."""
    assert (response.status, response.headers.get_content_type()) == (200, "text/event-stream"), response.text
    *frames, rest = response.text.split("\n\n")
    assert rest == ""
    events = []
    for name, data in (frame.split("\n") for frame in frames):
        events.append(strict_json(data.removeprefix("data: ")))
        assert name == f"event: {events[-1]['type']}"
    return events


def whole(response: Response) -> dict:
    assert response.status == 200, response.text
    return response.json()


def text_in(path: str, reply: dict) -> str:
    if path == CHAT:
        return reply["choices"][0]["message"]["content"] or ""
    parts = reply["content"] if path == MESSAGES else [p for item in reply["output"] for p in item.get("content", [])]
    return "".join(part["text"] for part in parts if part["type"] in ("text", "output_text"))


def calls_in(path: str, reply: dict) -> list[tuple[str, dict]]:
    if path == MESSAGES:
        return [(block["name"], block["input"]) for block in reply["content"] if block["type"] == "tool_use"]
    if path == CHAT:
        calls = [each["function"] for each in reply["choices"][0]["message"].get("tool_calls", [])]
    else:
        calls = [item for item in reply["output"] if item["type"] == "function_call"]
    return [(each["name"], json.loads(each["arguments"])) for each in calls]


def prompt_counts(path: str, reply: dict) -> tuple[int, int]:
    """All tokens, and the cached ones."""
    usage = reply["usage"]
    if path == MESSAGES:
        return usage["input_tokens"] + usage["cache_read_input_tokens"], usage["cache_read_input_tokens"]
    name = "prompt_tokens" if path == CHAT else "input_tokens"
    return usage[name], usage[f"{name}_details"]["cached_tokens"]
