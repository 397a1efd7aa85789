"""Which requests belong together, because they are likely to start alike."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

# Prompts that differ within this many characters or ids have too little in common to be worth keeping together.
_PROMPT_START = 256
# Parsing more would stall every stream that passes through the gateway.
_MOST_PARSED_BYTES = 256 << 10
_CHAT_PATHS = ("/v1/chat/completions", "/v1/responses", "/v1/messages")


def _is_quick_to_parse(path: str, body: bytes) -> bool:
    """A conversation must stay where it is as it grows. It is mostly long strings, which cost little."""
    if len(body) <= _MOST_PARSED_BYTES:
        return True
    return path in _CHAT_PATHS and sum(map(body.count, b",[{")) <= _MOST_PARSED_BYTES // 2


def _object_in(body: bytes) -> dict[str, Any]:
    try:
        request = json.loads(body)
    except (ValueError, RecursionError):
        return {}
    return request if isinstance(request, dict) else {}


def _opening_of(request: dict[str, Any]) -> object:
    """What the user said first. Agents change their system prompt, and move marks from one part to another."""
    messages = request.get("messages") or request.get("input")
    if not isinstance(messages, list):
        return messages
    content = next(
        (each.get("content") for each in messages if isinstance(each, dict) and each.get("role") == "user"), None
    )
    if not isinstance(content, list):
        return content
    return "\n".join(str(part.get("text")) for part in content if isinstance(part, dict))


def _owner(path: str, headers: Mapping[str, str], body: bytes, peer: str) -> object:
    if session := headers.get("x-session-id"):
        return session
    request = _object_in(body) if _is_quick_to_parse(path, body) else {}
    if (user := request.get("user")) and isinstance(user, str):
        return user
    if path in _CHAT_PATHS:
        opening = request.get("prompt_cache_key") or _opening_of(request)
        if opening and isinstance(opening, str):
            return opening
    prompt = request.get("prompt")
    # An editor sends a window that moves with the cursor, and the engine gets other text before it.
    is_plain = path == "/v1/completions" and request.get("suffix") is None and not request.get("files")
    if is_plain and isinstance(prompt, list) and prompt and isinstance(prompt[0], str | list):
        prompt = prompt[0]
    if is_plain and isinstance(prompt, str | list):
        return prompt[:_PROMPT_START]
    return headers.get("x-forwarded-for", peer).split(",")[0].strip()


def session_of(path: str, headers: Mapping[str, str], body: bytes, peer: str) -> str:
    """A digest, so that nothing of a request reaches Ray's logs. Any body will do: the replica judges it."""
    return hashlib.sha256(ascii(_owner(path, headers, body, peer)).encode()).hexdigest()
