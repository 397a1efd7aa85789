"""The mock hub as fixtures, for the conftest.py of each folder that uses it."""

import pytest
from mock_hub import MODEL, Client, Hub


@pytest.fixture
def published():
    """What the hub starts with. A module may override it."""
    return MODEL


@pytest.fixture
def hub(published):
    with Hub() as server:
        server.publish(published)
        yield server


@pytest.fixture
def client(unspool_bin, tmp_path, hub):
    return Client(unspool_bin, tmp_path, hub)
