"""Loads a model on a thread of the extension, while this one stays free for Ctrl-C and callbacks."""

import math
import os
import re
from collections.abc import Callable, Mapping

from unspool import _engine
from unspool._errors import InputError

OnDownload = Callable[[str, int, int], object]


def _bytes_in(size: str) -> int:
    match = re.fullmatch(r"(\d+\.?\d*) *(?:([kmgt])(i?))?b?", size.strip().lower())
    if not match or not float(match[1]):
        raise InputError(
            f"memory must be a number of bytes or a size such as '8GB' or '512MiB', not {size!r}", "memory"
        )
    power = "kmgt".index(match[2]) + 1 if match[2] else 0
    return math.ceil(float(match[1]) * math.pow(1024 if match[3] else 1000, power))


def _options_of(given: Mapping[str, object]) -> _engine.Options:
    options = _engine.Options()
    for name, value in given.items():
        if value is None:
            continue
        try:
            setattr(options, name, _bytes_in(value) if name == "memory" and isinstance(value, str) else value)
        except TypeError:
            expected = {str: "a string", bool: "True or False", int: "a whole number within its range"}
            raise InputError(f"{name} must be {expected[type(getattr(options, name))]}, not {value!r}", name) from None
    return options


def relay_log(engine: _engine.Engine) -> None:
    for line in engine.take_log():
        import logging

        logging.getLogger("unspool").info("%s", line)


def load(name: str, options: Mapping[str, object], on_download: OnDownload | None) -> _engine.Engine:
    if "\0" in name:
        raise InputError(f"the model's name holds a null character: {name!r}", "model")
    engine = _engine.Engine(os.fsencode(name), _options_of(options))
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
