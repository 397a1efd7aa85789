import json
from pathlib import Path

import pytest

LLAMA = Path(__file__).resolve().parents[1] / "data/tiny/llama"


@pytest.fixture(scope="module")
def model():
    import unspool

    with unspool.Model(LLAMA, device="cpu", threads=1) as loaded:
        yield loaded


@pytest.fixture(scope="session")
def endless_config(tmp_path_factory) -> Path:
    """A shape whose context takes many minutes to fill."""
    config = json.loads((LLAMA / "config.json").read_text())
    config |= {"max_position_embeddings": 65_536, "num_hidden_layers": 16, "num_attention_heads": 16}
    path = tmp_path_factory.mktemp("endless") / "config.json"
    path.write_text(json.dumps(config))
    return path


@pytest.fixture
def endless(endless_config):
    import unspool

    with unspool.Model(endless_config, device="cpu", threads=1, allow_random_weights=True) as loaded:
        yield loaded
