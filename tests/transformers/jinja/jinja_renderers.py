"""Renders the same cases with transformers' Jinja2 and with jinja_probe."""

import json
import subprocess
from copy import deepcopy
from datetime import datetime
from types import SimpleNamespace
from unittest import mock

import pytest

utils = pytest.importorskip("transformers.utils.chat_template_utils", reason="needs transformers")

NOW = 1_741_165_507


def by_transformers(source, cases):
    """For each case, the text or the exception."""
    try:
        template = utils._compile_jinja_template("").environment.from_string(source)
    except Exception as error:
        return [error] * len(cases)
    results = []
    with mock.patch.object(utils, "datetime", SimpleNamespace(now=lambda: datetime.fromtimestamp(NOW))):
        # Jinja's `indent` changes a list that it is given, before it fails.
        for case in map(deepcopy, cases):
            try:
                results.append(template.render(**case["trusted"], **case["untrusted"]))
            except Exception as error:
                results.append(error)
    return results


def by_unspool(unspool_bin, sources, cases):
    """For each source, and within it for each case, the probe's reply."""
    lines = "".join(json.dumps({"template": source, "now": NOW, "cases": cases}) + "\n" for source in sources)
    done = subprocess.run([unspool_bin / "jinja_probe"], input=lines.encode(), stdout=subprocess.PIPE, check=True)
    return [json.loads(line) for line in done.stdout.splitlines()]


def split_by_trust(reply):
    """The trusted pieces of a reply's text, and the untrusted ones."""
    text = reply["text"].encode()
    cuts = [0, *(cut for pair in reply["untrusted"] for cut in pair), len(text)]
    pieces = [text[begin:end].decode() for begin, end in zip(cuts, cuts[1:], strict=False)]
    return pieces[::2], pieces[1::2]
