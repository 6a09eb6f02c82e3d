import pytest

from eigenfit._cli.commands import flags
from eigenfit._options import spelled_as


@pytest.fixture
def messages_name_flags():
    """Files are read for the command, so their messages are tested as its users see them."""
    with spelled_as(flags()):
        yield
