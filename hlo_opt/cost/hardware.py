"""A device's rates, and the least time that they allow an instruction."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from hlo_opt.cost.assumptions import fields_of, rate, whole_number
from hlo_opt.cost.contractions import PASSES, REDUCED_F32
from hlo_opt.cost.figures import Cost, first_leaf
from hlo_opt.diagnostics import HloError
from hlo_opt.ir.element_types import ELEMENT_TYPES
from hlo_opt.ir.graph import Instruction

_ANY_TYPE = "default"
_RATES = "flops_per_second", "transcendentals_per_second", "bytes_per_second"
_FLOPS, _TRANSCENDENTALS, _BYTES = _RATES
_LINKS = "link_bytes_per_second", "host_bytes_per_second"
_MEMORY = "memory_bytes"
_FLOATS = sorted((row.bits, name) for name, row in ELEMENT_TYPES.items() if row.kind == "float")


class Timing(NamedTuple):
    seconds: float = 0.0
    bound: str | None = None  # "compute" or "memory"


class Device(NamedTuple):
    name: str
    flops_per_second: Mapping[str, float]  # by element type
    bytes_per_second: float | None
    transcendentals_per_second: float | None = None
    memory_bytes: int | None = None
    platform: str | None = None
    # In one direction: from the other devices, and from the host.
    link_bytes_per_second: float | None = None
    host_bytes_per_second: float | None = None
    vendor: str | None = None

    @classmethod
    def from_json(cls, name: str, document: object) -> "Device":
        given = fields_of(document, "the device", (*_RATES, *_LINKS, _MEMORY))
        if not given:
            raise HloError(f"the device needs at least one of {', '.join(_RATES)}")
        memory = whole_number(given.pop(_MEMORY), f"'{_MEMORY}'") if _MEMORY in given else None
        by_type = _flops_rates(given.pop(_FLOPS)) if _FLOPS in given else {}
        rates = {key: rate(value, f"'{key}'") for key, value in given.items()}
        own = rates.get(_BYTES), rates.get(_TRANSCENDENTALS)
        return cls(name, by_type, *own, memory, None, rates.get(_LINKS[0]), rates.get(_LINKS[1]))

    @property
    def has_rates(self) -> bool:
        return any([self.flops_per_second, self.bytes_per_second, self.transcendentals_per_second])

    def at_speed(self, factor: float) -> "Device":
        """With its rates for flops multiplied by that."""
        return self._replace(
            flops_per_second={k: n * factor for k, n in self.flops_per_second.items()}
        )

    def flops_rate(self, element_type: str) -> float | None:
        """A type without a rate runs as the narrowest listed float that is as wide."""
        if PASSES in element_type:
            each, _, passes = element_type.partition(PASSES)
            return (one_pass := self.flops_rate(each)) and one_pass / int(passes)
        rates = self.flops_per_second
        plain_type = "f32" if element_type == REDUCED_F32 else element_type
        for name in element_type, plain_type, _ANY_TYPE:
            if name in rates:
                return rates[name]
        bits = ELEMENT_TYPES[plain_type].bits if plain_type in ELEMENT_TYPES else 32
        wider = (rates[name] for width, name in _FLOATS if width >= bits and name in rates)
        return next(wider, min(rates.values(), default=None))

    def name_of(self, matmul_type: str) -> str:
        """Only a GPU calls f32 at the default precision `tf32`."""
        has_tf32 = self.platform != "tpu" and REDUCED_F32 in self.flops_per_second
        return "f32" if matmul_type == REDUCED_F32 and not has_tf32 else matmul_type

    def timing(self, instruction: Instruction, cost: Cost) -> Timing:
        """The slowest of computing and moving data, which overlap."""
        flops_rate = self.flops_rate(_working_type(instruction, cost)) if cost.flops else None
        compute = max(
            _seconds(cost.flops, flops_rate),
            _seconds(cost.transcendentals, self.transcendentals_per_second),
        )
        memory = _seconds(cost.bytes_accessed, self.bytes_per_second)
        if compute > memory:
            return Timing(compute, "compute")
        return Timing(memory, "memory" if memory else None)


def _flops_rates(given: object) -> dict[str, float]:
    if not isinstance(given, Mapping):
        return {_ANY_TYPE: rate(given, f"'{_FLOPS}'")}
    types = fields_of(given, f"'{_FLOPS}'", [*ELEMENT_TYPES, REDUCED_F32, _ANY_TYPE])
    if not types:
        raise HloError(f"'{_FLOPS}' lists no element type")
    return {key: rate(value, f"the rate for {key}") for key, value in types.items()}


def _seconds(amount: int, per_second: float | None) -> float:
    return amount / per_second if per_second else 0.0


def _working_type(instruction: Instruction, cost: Cost) -> str:
    if cost.matmul_type:
        return cost.matmul_type
    is_kernel = instruction.opcode == "custom-call"
    operands = instruction.operands if is_kernel or instruction.opcode == "compare" else ()
    shapes = [value.shape for value in operands or [instruction]]
    name = first_leaf(max(shapes, key=lambda shape: shape.element_count)).element_type
    # A kernel may well use the matrix units.
    return REDUCED_F32 if is_kernel and name == "f32" else name


def _built_in(
    name: str,
    gibibytes: float,
    terabytes: float,
    links: tuple[float, float],
    teraflops: Mapping[str, float],
) -> Device:
    """`links` are the gigabytes a second from other devices, and from the host."""
    rates = {key: n * 1e12 for kind, n in teraflops.items() for key in _ALIKE.get(kind, [kind])}
    vendor = {"MI": "amd", "TP": "google"}.get(name[:2], "nvidia")
    platform, memory = "tpu" if vendor == "google" else "gpu", int(gibibytes * 2**30)
    link, host = (gigabytes * 1e9 for gigabytes in links)
    return Device(name, rates, terabytes * 1e12, None, memory, platform, link, host, vendor)


def tpu_rates(bf16: float, **others: float) -> dict[str, float]:
    """A TPU multiplies f32 as bf16: in one pass, or in six for full precision."""
    return {"bf16": bf16, "tf32": bf16, "f32": bf16 / 6, **others}


def _cdna(units: int, gigahertz: float, **per_clock: int) -> dict[str, float]:
    """AMD states the flops of one compute unit in one clock cycle."""
    return {key: n * units * gigahertz / 1000 for key, n in per_clock.items()}


_ALIKE = {
    "bf16": ["bf16", "f16"],
    "f8": ["f8e4m3fn", "f8e5m2"],
    "f8fnuz": ["f8e4m3fnuz", "f8e5m2fnuz"],
    "f4": ["f4e2m1fn"],
    "s8": ["s8", "u8"],
}
# Dense peaks of one chip, and of the SXM form of a GPU. `docs/cost.md` has the sources.
_AMPERE = {"f64": 19.5, "f32": 19.5, "tf32": 156, "bf16": 312, "s8": 624}
_HOPPER = {"f64": 67, "f32": 67, "tf32": 495, "bf16": 989, "f8": 1979, "s8": 1979}
_BLACKWELL = {"f64": 37, "f32": 75, "tf32": 1100, "bf16": 2250, "f8": 4500, "s8": 4500, "f4": 9000}
_CDNA3 = _cdna(304, 2.1, f64=256, f32=256, tf32=1024, bf16=2048, f8fnuz=4096, s8=4096)
_CDNA4 = {"f64": 128, "f32": 256, "bf16": 4096, "f8": 8192, "s8": 8192, "f4": 16384}
DEVICES = {
    "a100": _built_in("A100", 79.25, 2.039, (300, 32), _AMPERE),
    "h100": _built_in("H100", 79.1, 3.35, (450, 64), _HOPPER),
    "h200": _built_in("H200", 139.7, 4.8, (450, 64), _HOPPER),
    "b200": _built_in("B200", 178.35, 7.7, (900, 64), _BLACKWELL),
    "mi300x": _built_in("MI300X", 192, 5.3, (448, 64), _CDNA3),
    "mi325x": _built_in("MI325X", 256, 6, (448, 64), _CDNA3),
    "mi350x": _built_in("MI350X", 288, 8, (537.6, 64), _cdna(256, 2.2, **_CDNA4)),
    "mi355x": _built_in("MI355X", 288, 8, (537.6, 64), _cdna(256, 2.4, **_CDNA4)),
    "tpu-v4": _built_in("TPU v4", 30.75, 1.2, (90, 16), tpu_rates(275)),
    "tpu-v5e": _built_in("TPU v5e", 15.75, 0.819, (90, 16), tpu_rates(197, s8=394, s4=788)),
    "tpu-v5p": _built_in("TPU v5p", 95.74, 2.76, (180, 16), tpu_rates(459, s8=918, s4=1840)),
    "tpu-v6e": _built_in("TPU v6e", 31.25, 1.64, (180, 32), tpu_rates(918, s8=1836, s4=3680)),
}


def built_in_device(name: str) -> Device | None:
    """`TPU v5e`, `tpu_v5e` and `v5e` are the same."""
    short = re.sub(r"^(tpu|nvidia|amd)[-_ ]?", "", name.lower())
    return DEVICES.get(short) or DEVICES.get(f"tpu-{short}")


def device_of_kind(kind: str) -> Device | None:
    """For a name as JAX gives it, such as `NVIDIA H100 80GB HBM3` or `TPU v5 lite`."""
    words = kind.lower().replace(" lite", "e").replace("tpu ", "tpu-")
    words = "tpu-v5p" if words == "tpu-v5" else words
    return next((DEVICES[word] for word in re.split(r"[ ]|-(?!v)", words) if word in DEVICES), None)
