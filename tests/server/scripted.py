"""A tiny chat model whose weights spell a given reply, in any format of tool calls.

    model = scripted(tmp_path, "Let me look.\\n" + call("weather", {"city": "Oslo"}), after_tool="It rains.")

It says `reply` after every prompt, and `after_tool`, if given, where the last message is a tool's result. A
constraint that forbids its next token makes it lose its place, so set max_tokens in such a test.
"""

import json
import struct
from array import array
from pathlib import Path

from checkpoints import SPELLING

END, START, RESULT_CUE = "<|im_end|>", "<|im_start|>", "<|result|>"
BYTES = [bytes([byte]) for byte in range(256)]
# What a template of each format spells, and which of that is a special token.
FORMATS = {
    "none": ("", []),
    "hermes": ('<tool_call>{"name", "arguments"}</tool_call> <think></think>', []),
    "qwen_xml": ("<tool_call><function=<parameter= <think></think>", []),
    "glm": ("<tool_call><arg_key> <think></think>", []),
    "llama": ('<|start_header_id|>ipython {"name", "parameters"}', ["<|python_tag|>"]),
    "nemo": ("[TOOL_CALLS]", ["[TOOL_CALLS]"]),
    "mistral": ("[TOOL_CALLS][ARGS] [THINK][/THINK]", ["[TOOL_CALLS]", "[ARGS]", "[THINK]", "[/THINK]"]),
    "mistral_ids": ("[TOOL_CALLS][CALL_ID][ARGS]", ["[TOOL_CALLS]", "[CALL_ID]", "[ARGS]"]),
    "granite": ("<|start_of_role|> <|tool_call|>", ["<|tool_call|>"]),
    "gemma": ("<|tool_call> <|channel>thought", ["<|tool_call>", "<tool_call|>", '<|"|>', "<|channel>", "<channel|>"]),
    "harmony": ("<|channel|>analysis", ["<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", "<|end|>"]),
}
TEMPLATE = """{# SPELLED #}
{% if tools %}<|im_start|>tools
{{ tools | tojson }}<|im_end|>
{% endif %}
{% for message in messages %}
<|im_start|>{{ message.role }}
{% if message.reasoning_content %}({{ message.reasoning_content }}){% endif %}
{% for call in message.tool_calls or [] %}{{ call.function | tojson }}{% endfor %}
{{ message.content }}<|im_end|>
{% endfor %}
{% if add_generation_prompt %}
<|im_start|>assistant
{{ OPENING }}{% if CUED and messages[-1].role == "tool" %}<|result|>{% endif %}
{% endif %}
"""


def call(name: str, arguments: dict) -> str:
    """In the default format."""
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments}, ensure_ascii=False)}\n</tool_call>"


def cut(text: bytes, specials: list[bytes], used: set[bytes]) -> list[bytes]:
    """Into tokens that all differ, since each says what comes next. No prompt is encoded with the ordinary ones."""
    pieces: list[bytes] = []
    while text:
        places = {text.find(special): special for special in specials if special in text and special not in used}
        size = len(places[0]) if 0 in places else max(2, min([4, *places]))
        while size < len(text) and text[:size] in used:
            size += 1
        piece, text = text[:size], text[size:]
        while piece in used or len(piece) < 2:
            piece = pieces.pop() + piece
        used.add(piece)
        pieces.append(piece)
    return pieces


def tokenizer_of(ordinary: list[bytes], specials: list[bytes]) -> dict:
    level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
    vocabulary = {"".join(map(SPELLING.get, piece)): token for token, piece in enumerate(ordinary)}
    added = [flags | {"id": len(ordinary) + i, "content": special.decode()} for i, special in enumerate(specials)]
    model = {"type": "BPE", "vocab": vocabulary, "merges": []}
    return {"version": "1.0", "added_tokens": added, "pre_tokenizer": level, "decoder": level, "model": model}


def weights_of(places: dict[int, int], following: list[int], tokens: int, width: int) -> bytes:
    """The layer adds nothing, so a token's embedding is its place in the script, and the output layer reads on."""
    embedding, output = array("f", bytes(4 * tokens * width)), array("f", bytes(4 * tokens * width))
    for token in range(tokens):
        embedding[token * width + places.get(token, 0)] = 1
    for place, token in enumerate(following):
        output[token * width + place] = 8
    tensors = {"model.embed_tokens": ([tokens, width], embedding), "lm_head": ([tokens, width], output)}
    for name in ("norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm"):
        tensors[f"model.{name}"] = ([width], array("f", [1] * width))
    for name in (*(f"self_attn.{part}" for part in "qkvo"), "mlp.gate", "mlp.up", "mlp.down"):
        shape = [width, 64] if name in ("self_attn.o", "mlp.down") else [64, width]
        tensors[f"model.layers.0.{name}_proj"] = (shape, array("f", bytes(4 * 64 * width)))
    header, data = {}, b""
    for name, (shape, values) in tensors.items():
        span = [len(data), len(data) + 4 * len(values)]
        header[f"{name}.weight"] = {"dtype": "F32", "shape": shape, "data_offsets": span}
        data += values.tobytes()
    index = json.dumps(header).encode()
    index += b" " * (-len(index) % 8)
    return struct.pack("<Q", len(index)) + index + data


def specials_of(form: str) -> list[bytes]:
    return [name.encode() for name in (END, START, RESULT_CUE, *FORMATS[form][1])]


def template_of(form: str, opening: str, cued=False) -> str:
    template = TEMPLATE.replace("SPELLED", FORMATS[form][0]).replace("OPENING", json.dumps(opening))
    return template.replace("CUED", json.dumps(cued))


def write_model(model: Path, tokenizer: dict, places: dict, script: list[int], template: str, context: int) -> Path:
    tokens = len(tokenizer["model"]["vocab"]) + len(tokenizer["added_tokens"])
    width = (len(script) // 64 + 1) * 64
    config = {"model_type": "llama", "vocab_size": tokens, "hidden_size": width, "intermediate_size": 64}
    config |= {"num_hidden_layers": 1, "num_attention_heads": 1, "head_dim": 64}
    config |= {"max_position_embeddings": context, "eos_token_id": tokenizer["added_tokens"][0]["id"]}
    model.mkdir(parents=True)
    (model / "model.safetensors").write_bytes(weights_of(places, script, tokens, width))
    (model / "config.json").write_text(json.dumps(config))
    (model / "tokenizer.json").write_text(json.dumps(tokenizer))
    (model / "tokenizer_config.json").write_text(json.dumps({"eos_token": END}))
    (model / "chat_template.jinja").write_text(template)
    return model


def scripted(folder: Path, reply: str, after_tool="", *, form="hermes", opening="", template="", context=8192) -> Path:
    """`opening` ends the prompt, such as "<think>\\n". `template` replaces ours. A prompt takes a token a byte."""
    specials = specials_of(form)
    used: set[bytes] = set()
    first, second = cut(reply.encode(), specials, used), cut(after_tool.encode(), specials, used)
    ordinary = BYTES + [piece for piece in first + second if piece not in specials]
    ids = {piece: token for token, piece in enumerate(ordinary + specials)}
    end = ids[END.encode()]
    script = [ids[piece] for piece in first] + [end] + [ids[piece] for piece in second] + [end]
    places = {token: place + 1 for place, token in enumerate(script) if token != end}
    places[ids[RESULT_CUE.encode()]] = len(first) + 1
    template = template or template_of(form, opening, bool(after_tool))
    return write_model(folder / "scripted", tokenizer_of(ordinary, specials), places, script, template, context)


def babbler(folder: Path, words: list[str], *, form="hermes", opening="") -> tuple[Path, dict[bytes, int]]:
    """Finds every token as likely as any other, so sampling it is a random walk. Also gives the tokens' ids."""
    specials = specials_of(form)
    ordinary = list(dict.fromkeys(BYTES + [word.encode() for word in words if word.encode() not in specials]))
    model = write_model(folder / "babbler", tokenizer_of(ordinary, specials), {}, [], template_of(form, opening), 8192)
    return model, {piece: token for token, piece in enumerate(ordinary + specials)}
