"""The processes that share a job, over `torch.distributed`."""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from demitasse._support.errors import InputError


@contextmanager
def _connected() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise ConnectionError("another process of this run has stopped or cannot be reached") from error


@contextmanager
def _sendable(tensors: Sequence[Tensor]) -> Iterator[Sequence[Tensor]]:
    """Gloo takes no MPS tensors, so those go by way of copies on the CPU."""
    sent = [x.to("cpu", copy=True) if x.is_mps else x for x in tensors]
    yield sent
    for x, copy in zip(tensors, sent, strict=True):
        if copy is not x:
            x.copy_(copy)


class Ranks(NamedTuple):
    own: int = 0
    number: int = 1

    @classmethod
    def of_group(cls) -> "Ranks":
        if not (dist.is_available() and dist.is_initialized()):
            raise InputError("distributed=True needs torch.distributed.init_process_group first")
        return cls(dist.get_rank(), dist.get_world_size())

    def share[T](self, items: Sequence[T]) -> Sequence[T]:
        return items[self.own :: self.number]

    def add_up(self, tensors: Sequence[Tensor]) -> None:
        """In place."""
        if self.number > 1:
            with _connected(), _sendable(tensors) as sent:
                for work in [dist.all_reduce(x, async_op=True) for x in sent]:
                    work.wait()

    def follow(self, x: Tensor) -> None:
        """Take the first rank's values: other hardware rounds otherwise, and the ranks would drift apart."""
        if self.number > 1:
            with _connected(), _sendable([x]) as (sent,):
                dist.broadcast(sent, 0)

    def gather[T](self, value: T) -> list[T]:
        """Each rank's."""
        values: list[Any] = [value] * self.number
        if self.number > 1:
            with _connected():
                dist.all_gather_object(values, value)
        return values


def neighbours() -> int:
    """How many of torchrun's processes share this machine's memory."""
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def sharing(device: torch.device) -> int:
    """How many of torchrun's processes may be on a CUDA device: all, if it was named by its number."""
    return math.ceil(neighbours() / torch.cuda.device_count()) if device.index is None else neighbours()


@contextmanager
def launched(patience: timedelta) -> Iterator[bool]:
    """Whether torchrun has started several processes. If so, they form a group, and take the GPUs in turn."""
    if int(os.environ.get("WORLD_SIZE", 1)) < 2:
        yield False
        return
    if gpus := torch.cuda.device_count():
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)) % gpus)
    has_nccl = gpus >= neighbours() and dist.is_nccl_available()  # It allows a GPU only one process.
    with _connected():
        dist.init_process_group("cpu:gloo,cuda:nccl" if has_nccl else "gloo", timeout=patience)
    try:
        yield True
    finally:
        dist.destroy_process_group()
