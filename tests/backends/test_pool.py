"""The pool of output buffers."""

import pytest
import torch

import demitasse as dt
from demitasse.backends import pool
from tests.cases import case

X = case("lrn", 1, 8, 256, 256).input()


@pytest.fixture(autouse=True)
def _empty_pool():
    dt.empty_cache()


def idle_bytes():
    return sum(block.size for block in pool._idle.values())


def test_a_block_returns_when_its_last_view_dies():
    y = dt.lrn(X)
    address, views, expected = y.data_ptr(), [y[0, 1], y.numpy()[0, 2]], y.clone()
    del y
    for channel in (2, 1):
        assert not idle_bytes()
        assert torch.equal(torch.as_tensor(views.pop()), expected[0, channel])
    assert idle_bytes() == X.nbytes
    assert dt.lrn(X).data_ptr() == address


def test_a_result_saved_for_backward_is_not_lent_again():
    x = X.clone().requires_grad_()
    expected = torch.autograd.grad(dt.lrn(x).sin().sum(), x)[0]
    loss = dt.lrn(x).sin().sum()
    dt.mvn(X)
    assert torch.equal(torch.autograd.grad(loss, x)[0], expected)


def test_idle_memory_is_capped(monkeypatch):
    monkeypatch.setattr(pool, "CAPACITY", 3 * X.nbytes)
    results = [dt.lrn(X) for _ in range(6)]
    results.clear()
    assert idle_bytes() == 3 * X.nbytes
    dt.empty_cache()
    assert not idle_bytes()
