import pytest
from command_line import Unspool
from hub_fixtures import client, hub, published  # noqa: F401


@pytest.fixture
def unspool(unspool_bin, tmp_path) -> Unspool:
    return Unspool(unspool_bin / "unspool", tmp_path)


@pytest.fixture
def run(unspool, client):  # noqa: F811
    """Runs a command against the mock hub, and gives its output or, for a failure, its errors."""

    def run(*arguments, status=0, **variables):
        out, err = unspool.run(*arguments, status=status, env=client.environment | variables)
        return err if status else out

    return run
