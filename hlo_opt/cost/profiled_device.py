"""The device that a profile describes."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from hlo_opt.cost.hardware import DEVICES, Device, device_of_kind, tpu_rates

_LEAST_CORES = 0.8  # of the whole part's; with fewer, it is another part of that generation


class _Part(NamedTuple):
    key: str
    vendor_and_capability: tuple[str, int, int]
    cores: int
    gigahertz: float


_PARTS = [
    _Part("a100", ("nvidia", 8, 0), 108, 1.41),
    _Part("h100", ("nvidia", 9, 0), 132, 1.98),
    _Part("h200", ("nvidia", 9, 0), 132, 1.98),
    _Part("b200", ("nvidia", 10, 0), 148, 1.965),
    _Part("mi300x", ("amd", 9, 4), 304, 2.1),
    _Part("mi325x", ("amd", 9, 4), 304, 2.1),
    _Part("mi350x", ("amd", 9, 5), 256, 2.2),
    _Part("mi355x", ("amd", 9, 5), 256, 2.4),
]


def profiled_device(platform: str, stats: Mapping[str, Any]) -> Device | None:
    """From the stats of its plane. None if they give no rate."""
    numbers = {key: n for key, n in stats.items() if isinstance(n, int | float) and 0 < n < 1e20}
    device = _tpu(stats, numbers) if platform == "tpu" else _gpu(stats, numbers)
    return device if platform != "cpu" and device.has_rates else None


def _tpu(stats: Mapping[str, Any], numbers: Mapping[str, float]) -> Device:
    name = str(stats.get("device_type_string") or "the profile's TPU")
    device = device_of_kind(name) or Device(name, {}, None, platform="tpu")
    if teraflops := numbers.get("peak_teraflops_per_second"):
        device = device._replace(flops_per_second=device.flops_per_second or tpu_rates(1))
        device = device.at_speed(teraflops * 1e12 / device.flops_per_second["bf16"])
    if gigabytes := numbers.get("peak_hbm_bw_gigabytes_per_second"):
        device = device._replace(bytes_per_second=gigabytes * 1e9)
    return device


def _gpu(stats: Mapping[str, Any], numbers: Mapping[str, float]) -> Device:
    """A GPU states no rate for flops, so that is a known part's, for its cores and its clock."""
    vendor = str(stats.get("device_vendor") or "nvidia").lower()
    capability = vendor, numbers.get("compute_cap_major", 0), numbers.get("compute_cap_minor", 0)
    cores, memory = numbers.get("core_count", 0), int(numbers.get("memory_size", 0))
    gigahertz = numbers.get("clock_rate", 0) / 1e6

    def distance(part: _Part) -> tuple[int, float]:
        return abs((DEVICES[part.key].memory_bytes or 0) - memory), abs(part.gigahertz - gigahertz)

    parts = [p for p in _PARTS if p.vendor_and_capability == capability]
    part = min([p for p in parts if cores >= p.cores * _LEAST_CORES], key=distance, default=None)
    name = str(stats.get("gpu_device_name") or "")
    device = Device(name or "the profile's GPU", {}, None, platform="gpu", vendor=vendor)
    if part:
        speed = cores / part.cores * (gigahertz / part.gigahertz or 1)
        device = DEVICES[part.key].at_speed(speed)
        unlike = f" with {cores:g} cores" * (cores != part.cores)
        device = device._replace(name=name or device.name + unlike)
    # AMD's profiles state half of what its memory can do.
    bandwidth = numbers.get("memory_bandwidth") if vendor == "nvidia" else None
    return device._replace(
        bytes_per_second=bandwidth or device.bytes_per_second,
        memory_bytes=memory or device.memory_bytes,
    )
