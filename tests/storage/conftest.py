import warnings

import pytest
from models import make
from shortcuts import short_fit


@pytest.fixture(scope="session")
def fitted(briefly):
    """Models that between them hold every class that a fit makes. Tests must not change them."""
    with short_fit(), briefly(), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Their tables are small.
        return make.fit_all()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.eigenfit"
