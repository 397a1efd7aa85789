from contextlib import ExitStack

import pytest
from serving import Server


@pytest.fixture(scope="module")
def owners():
    with ExitStack() as module:
        yield [module]


@pytest.fixture(autouse=True)
def own_servers(owners):
    with ExitStack() as test:
        owners.append(test)
        yield
        owners.pop()


@pytest.fixture(scope="module")
def serve(unspool_bin, owners):
    """serve(model, *flags) gives a ready Server. It stops with the test, or the module's fixture, that started it."""

    def start(model, *flags, **options) -> Server:
        server = Server(unspool_bin / "unspool", model, *flags, **options)
        owners[-1].callback(server.stop)
        return server

    return start
