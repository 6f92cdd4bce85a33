"""The computations that mean more to a compiler than their instructions say."""

from hlo_opt.ir.graph import Computation
from hlo_opt.ir.module import Module
from hlo_opt.ir.opcodes import OPCODES

_MATCHES_CALLEES = frozenset({"fusion", "async-start", "custom-call"})
# The partitioners find the body of a `shard_map` by its name.
_MANUAL_NAMES = "xla.sdy.manual_computation_body", "shmap_body"


def kernel_bodies(module: Module) -> set[Computation]:
    """The computations that a backend matches by their form, and so must keep it."""
    return {
        callee
        for computation in module.computations
        for site in computation.call_sites
        if site.opcode in _MATCHES_CALLEES or site.opcode not in OPCODES
        for callee in site.callees
    }


def is_manual_body(computation: Computation) -> bool:
    return any(name in computation.name for name in _MANUAL_NAMES)
