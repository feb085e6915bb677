"""What NVML says of a card's place in an NVLink fabric."""

from ctypes import Structure, byref, c_uint8, c_uint32
from uuid import UUID

import pynvml as nvml

from gpuvet.agent.telemetry.nvml_card import Card
from gpuvet.schemas.readings.health import Fabric

_STATES = {1: "not started", 2: "in progress", 3: "completed"}
_VERSIONS = (0x03000028, 0x02000024)
_UNHEALTHY, _LIMITED_CAPACITY = 2, 3
# Where each two-bit flag lies in the health mask. It is 1 for true.
_DEGRADED, _ROUTE_RECOVERY, _ROUTE_UNHEALTHY, _TIMEOUT_RECOVERY = 0, 2, 4, 6
_CONFIGURATION, _CONFIGURED_RIGHTLY = 8, 1
_REGISTRATION = (("cluster", c_uint8 * 16), ("status", c_uint32), ("clique", c_uint32), ("state", c_uint8))


# These follow nvml.h. nvidia-ml-py 13.590 gives the first form's UUID 80 bytes, and so reads zeros after it.
class _Registration(Structure):
    _fields_ = _REGISTRATION


class _WithHealth(Structure):
    """Version 2 leaves out the summary."""

    _fields_ = (("version", c_uint32), *_REGISTRATION, ("mask", c_uint32), ("summary", c_uint8))


def read_fabric(card: Card) -> Fabric | None:
    if (answer := _ask(card)) is None:
        return None
    summary, mask = getattr(answer, "summary", None), getattr(answer, "mask", 0)

    def is_set(place: int) -> bool:
        return mask >> place & 0x3 == 1

    return Fabric(
        state=_STATES[answer.state],
        error=f"NVML error {answer.status}" if _has_failed(answer) else None,
        unhealthy=summary == _UNHEALTHY,
        degraded=summary == _LIMITED_CAPACITY or is_set(_DEGRADED),
        route_unhealthy=is_set(_ROUTE_UNHEALTHY),
        misconfigured=mask >> _CONFIGURATION & 0xF > _CONFIGURED_RIGHTLY,
        recovering=is_set(_ROUTE_RECOVERY) or is_set(_TIMEOUT_RECOVERY),
    )


def read_clique(card: Card) -> str | None:
    """A fabric that is only the node's own has a cluster UUID of zeros."""
    answer = _ask(card)
    if answer is None or _STATES[answer.state] != "completed" or _has_failed(answer) or not any(answer.cluster):
        return None
    return f"{UUID(bytes=bytes(answer.cluster))}.{answer.clique}"


def _ask(card: Card) -> Structure | None:
    """In the newest form that the driver knows."""
    forms: list[tuple[str, Structure]] = [("GpuFabricInfoV", _WithHealth(version)) for version in _VERSIONS]
    for call, answer in (*forms, ("GpuFabricInfo", _Registration())):
        if card.read(call, byref(answer)) is not None:
            return answer if answer.state in _STATES else None
    return None


def _has_failed(answer: Structure) -> bool:
    return answer.status not in (nvml.NVML_SUCCESS, nvml.NVML_ERROR_NOT_SUPPORTED)
