"""Settings for the tests, and for the examples in docstrings."""

import os

import pytest
import torch
from hypothesis import settings

import demitasse as dt

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def _session(doctest_namespace, tmp_path_factory):
    doctest_namespace.update(dt=dt, torch=torch)
    # torch.compile's cache does not notice a change in a custom operator.
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(tmp_path_factory.mktemp("inductor"))


@pytest.fixture
def threads():
    """Sets PyTorch's number of threads for one test."""
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)
