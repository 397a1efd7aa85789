"""Loads a model on a thread of the extension, while this one stays free for Ctrl-C and callbacks."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import TypedDict

from unspool import _engine
from unspool._errors import InputError
from unspool._keywords import check_names, json_of

OnDownload = Callable[[str, int, int], object]
OPTION_DESCRIPTIONS = dict(_engine.engine_options())


class Options(TypedDict, total=False):
    """The types of the engine's options, for a type checker. The engine's table of options decides what is valid."""

    device: str
    layers: Sequence[int] | str | None
    cpu_experts: str | int | None
    tier: str
    dtype: str
    quantize: str | None
    cache_dtype: str
    threads: int | None
    context: int | None
    max_batch: int | None
    memory: int | str | Sequence[int | str] | None
    step_tokens: int | None
    cache_tokens: int | None
    prefix_cache: bool
    speculate: bool
    draft: str | os.PathLike[str] | None
    fim_template: str | None
    chat_template: str | os.PathLike[str] | None
    interactive: bool
    expect_beams: bool
    allow_random_weights: bool
    task: str


def relay_log(engine: _engine.Engine) -> None:
    for line in engine.take_log():
        import logging

        logging.getLogger("unspool").info("%s", line)


def load(name: str, options: Mapping[str, object], on_download: OnDownload | None) -> _engine.Engine:
    if "\0" in name:
        raise InputError(f"the model's name holds a null character: {name!r}", "model")
    check_names(options, OPTION_DESCRIPTIONS, "an engine option")
    engine = _engine.Engine(os.fsencode(name), json_of(options))
    try:
        is_loaded = False
        while not is_loaded:
            is_loaded = engine.wait_for_load()
            relay_log(engine)
            for progress in engine.take_downloads():
                if on_download:
                    on_download(*progress)
    except BaseException:
        engine.close()
        raise
    return engine
