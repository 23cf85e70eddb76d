import pytest

from opcua_helpers import create_server


@pytest.fixture
def server():
    with create_server() as server:
        yield server
