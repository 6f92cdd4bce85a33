"""How many devices a module runs on, and whose shapes it holds: one device's, or the program's.

Lowered text and many dumps have no `num_partitions`, so shardings and groups are evidence too.
"""

import math
import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from hlo_opt.ir.attributes import Attributes
from hlo_opt.ir.custom_calls import custom_call_row
from hlo_opt.ir.graph import Instruction
from hlo_opt.ir.module import Module
from hlo_opt.ir.shardings import AnySharding, NamedSharding, TupleSharding, device_count

_INTO_MANUAL, _OUT_OF_MANUAL = "into manual", "out of manual"  # kinds of custom call


def is_fused(module: Module) -> bool:
    return any(site.opcode == "fusion" for c in module.computations for site in c.call_sites)


class Partitioning:
    def __init__(self, module: Module, assumed: int | None = None) -> None:
        """`assumed` is the number of devices, where the module does not say."""
        self._module = module
        self._assumed = assumed or 0
        self._replicas: int = module.attributes["replica_count"]
        self._partitions: int = module.attributes["num_partitions"]

    @cached_property
    def devices(self) -> int:
        stated = self._replicas * self._partitions
        assumed = self._assumed if self._sharded_over == 1 else 0
        return stated if stated > 1 else max(self._sharded_over, self._communicating, assumed)

    @cached_property
    def per_device(self) -> bool:
        # The partitioner removes the markers of a `shard_map`.
        instructions = (instruction for c in self._module.computations for instruction in c)
        if any(
            _kind(i) in (_INTO_MANUAL, _OUT_OF_MANUAL)
            for i in instructions
            if i.opcode == "custom-call"
        ):
            return False
        # It renames the entry. That is all that a proto, which has no `num_partitions`, may show.
        if self._is_renamed:
            return True
        if self.devices == 1:
            return False
        # A schedule alone proves nothing: our own pass gives one to any module.
        if self._module.is_compiled and (self._module.platform or is_fused(self._module)):
            return True
        return self._sharded_over == 1 and not (self._partitions > 1 and self._has_shardings)

    @property
    def is_pending(self) -> bool:
        """Whether the partitioner has yet to split it, and so to add its collectives."""
        return self.devices > 1 and not self.per_device

    def group_size(self, collective: Instruction) -> int | None:
        """The number of devices in its largest group, if the module tells."""
        attributes = collective.attributes
        groups = attributes["replica_groups"].groups
        listed = max(map(len, groups), default=0)
        has_channel = "channel_id" in attributes
        if has_channel and attributes.get("use_global_device_ids") is False:
            # Its groups list replicas, and every partition of each takes part.
            if listed:
                partitions = self._partitions_beside(sum(map(len, groups)))
                return partitions and listed * partitions
        elif listed:
            return listed
        elif self._replicas * self._partitions > 1 and not attributes.get("use_global_device_ids"):
            return self._partitions if has_channel else self._replicas
        return self.devices if self.devices > 1 or self._assumed else None

    def manual_devices(self, call: Instruction) -> int | None:
        """The devices that each run the callee, if `call` is an unpartitioned `shard_map`.

        It is 1 for any other call, and None if the module does not tell.
        """
        marker = next(_manual_markers(call), None)
        if marker is None:
            return 1
        notes = dict(marker.attributes["frontend_attributes"])
        if "xla.sdy.manual_axes" in notes:
            sizes = self._mesh_named_in("".join(notes.values()))
            axes = re.findall(r'"([^"]*)"', notes["xla.sdy.manual_axes"])
            return math.prod([sizes.get(axis, 1) for axis in axes])
        if self.devices == 1:
            return self._assumed or None
        sides = [marker], list(marker.operands)
        is_entrance = _kind(marker) == _INTO_MANUAL
        inside, outside = sides if is_entrance else sides[::-1]
        # Without Shardy, an inner `shard_map` repeats the axes of the one around it.
        return max(self._most_manual([call, *inside]) // self._most_manual(outside), 1)

    def _partitions_beside(self, replicas: int) -> int | None:
        """How many partitions each of that many replicas has, if the module tells."""
        if self._replicas * self._partitions > 1:
            return self._partitions
        if self._sharded_over > 1:
            return self._sharded_over
        if self._assumed:
            return max(self.devices // replicas, 1)
        if replicas == 1:  # a lone device has no use for a channel
            return self.devices if self.devices > 1 else None
        return None if self._is_renamed or self.devices > replicas else 1

    @property
    def _is_renamed(self) -> bool:
        return "_spmd" in self._module.entry.name

    def _most_manual(self, instructions: list[Instruction]) -> int:
        shardings = [instruction.attributes["sharding"] for instruction in instructions]
        return max([1, *(self._manual_count(leaf) for s in shardings if s for leaf in _leaves(s))])

    def _manual_count(self, sharding: AnySharding) -> int:
        if isinstance(sharding, NamedSharding):
            sizes, manual = dict(sharding.mesh.axes), dict(sharding.axes).get("manual", ())
            if manual is None:
                return math.prod(sizes.values())
            return math.prod([axis.size or sizes.get(axis.name, 1) for axis in manual])
        if isinstance(sharding, TupleSharding) or sharding.kind == "manual":
            return self.devices
        subgroups = zip(reversed(sharding.subgroups), reversed(sharding.tiles), strict=False)
        return dict(subgroups).get("manual", 1)

    def _mesh_named_in(self, text: str) -> dict[str, int]:
        named = re.search(r"<@([\w.$]+)", text)
        return self._meshes.get(named[1], {}) if named else _axis_sizes(text)

    @cached_property
    def _meshes(self) -> dict[str, dict[str, int]]:
        text = dict(self._module.attributes["frontend_attributes"]).get("xla.sdy.meshes", "")
        meshes = re.findall(r"([\w.$]+) = #sdy\.mesh<\[([^\]]*)\]", text)
        return {name: _axis_sizes(axes) for name, axes in meshes}

    @cached_property
    def _has_shardings(self) -> bool:
        return any(
            "sharding" in instruction.attributes for instruction in self._module.entry.instructions
        )

    @cached_property
    def _sharded_over(self) -> int:
        counts = [math.prod(sizes.values()) for sizes in self._meshes.values()]
        for sharding in self._values_of("sharding"):
            for leaf in _leaves(sharding):
                if isinstance(leaf, NamedSharding):
                    counts.append(math.prod([size for _, size in leaf.mesh.axes]))
                elif not isinstance(leaf, TupleSharding) and leaf.kind == "tiled":
                    counts.append(device_count(leaf.devices))
        return max([1, *counts])

    @cached_property
    def _communicating(self) -> int:
        lists = [groups.groups for groups in self._values_of("replica_groups")]
        lists += self._values_of("source_target_pairs")
        return max([1, *(max(row, default=0) + 1 for rows in set(lists) for row in rows)])

    def _values_of(self, key: str) -> list[Any]:
        return [found[key] for found in self._attributes if key in found and key in found.schema]

    @cached_property
    def _attributes(self) -> set[Attributes]:
        return {i.attributes for c in self._module.computations for i in c.instructions}


def _axis_sizes(text: str) -> dict[str, int]:
    return {name: int(size) for name, size in re.findall(r'"([^"]*)"=(\d{1,9})', text)}


def _leaves(sharding: AnySharding) -> tuple[AnySharding, ...]:
    return sharding.leaves if isinstance(sharding, TupleSharding) else (sharding,)


def _kind(instruction: Instruction) -> str:
    return custom_call_row(instruction).kind


def _manual_markers(call: Instruction) -> Iterator[Instruction]:
    """The custom calls that turn the program's shapes into a device's for `call`, and back."""
    for operand in call.operands:
        source = operand.operands[0] if operand.opcode == "get-tuple-element" else operand
        if _kind(source) == _INTO_MANUAL:
            yield source
    for user in call.users:
        is_between = user.opcode == "get-tuple-element" or _kind(user) == "marker"
        for reader in user.users if is_between else [user]:
            if _kind(reader) == _OUT_OF_MANUAL:
                yield reader
