import pytest
from mock_hub import MODEL, Client, Hub


@pytest.fixture
def hub():
    with Hub() as server:
        server.publish(MODEL)
        yield server


@pytest.fixture
def client(unspool_bin, tmp_path, hub):
    return Client(unspool_bin, tmp_path, hub)
