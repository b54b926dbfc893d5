"""Keeps runs that go on at the same time from meeting at one port of torch.distributed."""

import contextlib
import functools
import os
import socket
from typing import Any

import torch

from repro_audit._core import process
from repro_audit._equivalence import exchange


def _agreed(port: int, proposal: int) -> int:
    """The first process of this run to ask decides."""
    link = exchange.FOLDER / f"{exchange.ROLE}-port{port}"
    with contextlib.suppress(FileExistsError):
        link.symlink_to(str(proposal))
    return int(os.readlink(link))


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def attach() -> None:
    if exchange.ROLE == "a" or not torch.distributed.is_available():
        return
    original = torch.distributed.TCPStore.__init__

    @functools.wraps(original)
    def __init__(store: Any, host_name: str, port: int, *args: Any, **kwargs: Any) -> None:
        is_moved = port != 0 and kwargs.get("master_listen_fd") is None
        original(store, host_name, _agreed(port, _free_port()) if is_moved else port, *args, **kwargs)
        _agreed(store.port, store.port)

    process.stand_in(torch.distributed.TCPStore, "__init__", __init__)
