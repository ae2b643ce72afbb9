"""The keyword options, for type checkers. The extension checks them, and C++ has their defaults."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict


class Limits(TypedDict, total=False):
    max_mr: int
    max_mr_size: int
    max_msg_sz: int
    max_qp: int
    max_cqe: int
    max_qp_rd_atom: int
    max_mw: int
    max_srq: int


class NetworkOptions(TypedDict, total=False):
    traffic_class: int
    service_level: int
    ack_timeout: int
    crc: bool


class NamedToken(TypedDict, total=False):
    secrets: str | bytes | Sequence[str | bytes]
    read: str | Sequence[str]
    write: str | Sequence[str]
    call: str | Sequence[str]
    register: str | Sequence[str]


class _CommonOptions(TypedDict, total=False):
    token: str | bytes | None
    transport: str | None
    encrypt: str | None
    registry: str | os.PathLike[str] | None
    read_depth: int | None
    limits: Limits | None
    network: NetworkOptions | None


class ClientOptions(_CommonOptions, total=False):
    timeout: float | None
    wait_for_server: bool
    queue_depth: int | None
    call_depth: int | None
    max_keys: int | None
    all_links: bool
    streams: int | None


class ServerOptions(_CommonOptions, total=False):
    tokens: dict[str, NamedToken] | None
    allow_anyone: bool
    host_registry: bool
    name: str | None
    threads: int | None
    blocking_threads: int | None
    max_clients: int | None
    max_payload: int | None
    client_quota: int | None
    total_quota: int | None
    payload_timeout: float | None


def plain(options: Mapping[str, Any]) -> dict[str, Any]:
    """With paths made absolute strings, so that they mean the same in another process."""
    return {
        name: os.path.abspath(value) if isinstance(value, os.PathLike) else value for name, value in options.items()
    }
