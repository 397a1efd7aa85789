import pytest
from command_line import Unspool


@pytest.fixture
def unspool(unspool_bin, tmp_path) -> Unspool:
    return Unspool(unspool_bin / "unspool", tmp_path)
