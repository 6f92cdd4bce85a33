"""Turns the grammar's shardings and replica groups into the IR's, as Lark reduces them."""

from typing import Any

from lark import Token

from hlo_opt.ir.devices import Axis, Iota, Mesh, ReplicaGroups, TupleSharding
from hlo_opt.ir.shapes import (
    Ints,
)
from hlo_opt.text import device_syntax
from hlo_opt.text.strings import unquote
from hlo_opt.text.tokens import Children, all_children, integer, integers


class DeviceRules:
    axes = all_children

    def sharding(self, children: Children) -> Any:
        return device_syntax.tiled_sharding(dict(children))

    def tuple_sharding(self, children: Children) -> Any:
        return TupleSharding(children)

    def named_sharding(self, children: Children) -> Any:
        return device_syntax.named_sharding(children[0], dict(children[1:]))

    def sharding_part(self, children: Children) -> tuple[str, Any]:
        key, value = children
        return str(key), integer(value) if isinstance(value, Token) else value

    named_sharding_metadata = sharding_part

    def tile_assignment(self, children: Children) -> tuple[Ints, Ints | Iota]:
        tiles, devices = children
        return integers(tiles), devices if isinstance(devices, Iota) else integers(devices)

    def iota(self, children: Children) -> Iota:
        dimensions, _, permutation = children
        sizes = integers(dimensions)
        return Iota(sizes, integers(permutation) or tuple(range(len(sizes))))

    def mesh(self, children: Children) -> Mesh:
        _, *axes, _, devices = children
        return Mesh(tuple(axes), devices if isinstance(devices, Iota) else integers(devices))

    def single_device_mesh(self, children: Children) -> Mesh:
        return Mesh((), (integer(children[1]),))

    def mesh_axis(self, children: Children) -> tuple[str, int]:
        return unquote(children[0]), integer(children[1])

    def sharded_dimensions(self, children: Children) -> tuple[str, Any]:
        return "dimensions", children

    def named_sharding_part(self, children: Children) -> tuple[str, Any]:
        kind, reduction, axes = children
        return str(kind), (str(reduction or ""), axes)

    def reduction_over_all_axes(self, children: Children) -> tuple[str, Any]:
        return self.named_sharding_part([*children, None])

    def axis(self, children: Children) -> Any:
        name, *part = children
        return Axis(unquote(name), *[integer(n) for n in part if n is not None])

    def open_axis(self, children: Children) -> None:
        return None

    def replica_groups(self, children: Children) -> Any:
        return ReplicaGroups(children[0])

    def iota_replica_groups(self, children: Children) -> Any:
        return device_syntax.iota_groups(integers(children[0]), children[1])

    def mesh_replica_groups(self, children: Children) -> Any:
        return device_syntax.mesh_groups(*children)

    def domain(self, children: Children) -> tuple[Any, ...]:
        return unquote(children[0]), *children[1:]
