"""Drops what is not the computation itself: names, metadata, annotations and the schedule.

Names are replaced and metadata goes, since a reproducer is meant to be published.
"""

from collections.abc import Callable, Hashable, Sequence
from operator import is_
from typing import NamedTuple

from hlo_opt.canonical.attributes import canonical_sharding
from hlo_opt.ir.attributes import Attributes, UnknownCallees
from hlo_opt.ir.custom_calls import BEFORE_COMPILING, CustomCall, custom_call_row
from hlo_opt.ir.effects import with_communication
from hlo_opt.ir.graph import Computation, Instruction
from hlo_opt.ir.metadata import Metadata, StackTables
from hlo_opt.ir.module import callees_first
from hlo_opt.ir.names import Names
from hlo_opt.ir.shardings import (
    AnySharding,
    Axis,
    Mesh,
    NamedSharding,
    ReplicaGroups,
    TupleSharding,
)
from hlo_opt.reduce.candidate import Candidate, Draft

NAME, METADATA, _SHARDING_NAMES = "names", "metadata", "names in shardings"
_SCHEDULE, _EDGES, _TARGET = "is_scheduled", "control-predecessors", "custom_call_target"
# These say how to compute a value, or are the user's own text. Any module is valid without them.
_OPTIONAL = frozenset(
    {"algorithm", "operand_precision", "parameter_replication", "result_accuracy"}
    | {"infeed_config", "outfeed_config", "buffer_donor", "input_output_alias"}
    | {"alias_passthrough_params", "entry_computation_layout", "is_composite"}
    | {f"allow_spmd_sharding_propagation_to_{side}" for side in ("parameters", "output")}
)
_DEVICE_COUNTS = "num_partitions", "replica_count"
_ROLES = {
    "while": ("body", "condition"),
    "fusion": ("fused_computation",),
    "conditional": ("branch",),
}
# What may hold the user's own words.
_PRIVATE = (
    NAME,
    METADATA,
    _SHARDING_NAMES,
    _TARGET,
    "backend_config",
    "frontend_attributes",
    "origin",
)


class Detail(NamedTuple):
    owner: Instruction | Computation | None  # None for the module
    key: str
    part: Hashable = None  # a field of metadata, a name in the stack tables or a frontend key


Keeps = Callable[[Detail], bool]


def details_of(base: Candidate) -> list[Detail]:
    found: list[Detail] = []

    def keeps(detail: Detail) -> bool:
        found.append(detail)
        return True

    _Stripper(base, keeps).run()
    return found


def stripped(base: Candidate, keeps: Keeps) -> Candidate:
    return _Stripper(base, keeps).run().finish()


def anonymous(base: Candidate) -> Candidate:
    """Without names and metadata, on which a compiler's work seldom depends."""
    return stripped(base, lambda detail: detail.key not in (NAME, METADATA, "origin"))


def private_kinds(details: list[Detail]) -> list[str]:
    return [key for key in _PRIVATE if any(detail.key == key for detail in details)]


def _without_names(value: object) -> object:
    """A sharding or replica groups, with their mesh's axes numbered. Else the same object."""
    if isinstance(value, ReplicaGroups) and isinstance(value.form, Mesh):
        return ReplicaGroups(_numbered(value.form), axes=_renamed(value.axes, value.form))
    return _plain_sharding(value) if isinstance(value, AnySharding) else value


def _plain_sharding(sharding: AnySharding) -> AnySharding:
    if isinstance(sharding, TupleSharding):
        leaves = [_plain_sharding(leaf) for leaf in sharding.leaves]
        return sharding if all(map(is_, leaves, sharding.leaves)) else TupleSharding(leaves)
    if not isinstance(sharding, NamedSharding):
        return canonical_sharding(sharding) if sharding.metadata else sharding
    mesh, dimensions = sharding.mesh, sharding.dimensions
    return NamedSharding(
        _numbered(mesh),
        dimensions and tuple((_renamed(axes, mesh), is_open) for axes, is_open in dimensions),
        [(kind, axes and _renamed(axes, mesh)) for kind, axes in sharding.axes],
        sharding.reduction,
    )


def _numbered(mesh: Mesh) -> Mesh:
    return mesh._replace(axes=tuple((f"axis_{n}", size) for n, (_, size) in enumerate(mesh.axes)))


def _renamed(axes: Sequence[Axis], mesh: Mesh) -> tuple[Axis, ...]:
    numbers = {name: n for n, (name, _) in enumerate(mesh.axes)}
    return tuple(axis._replace(name=f"axis_{numbers.get(axis.name)}") for axis in axes)


class _Stripper:
    def __init__(self, base: Candidate, keeps: Keeps) -> None:
        self._base, self._keeps, self._draft = base.module, keeps, Draft(base)
        self._needs_frames = False

    def run(self) -> Draft:
        draft, old, new = self._draft, self._base, self._draft.module
        computations = callees_first([old.entry])
        for computation in computations:
            copy = draft.copy_of(computation)
            copy.attributes = self._attributes(computation, computation.attributes)
            for instruction in computation.instructions:
                self._strip(instruction, draft.copies[instruction])
        header = old.attributes
        if header["entry_computation_layout"] == old.entry.program_shape:
            header = header.replace(entry_computation_layout=None)  # the printer derives it
        counts = () if with_communication(old) else _DEVICE_COUNTS
        new.attributes = self._attributes(None, header, optional=counts)
        draft.is_scheduled = draft.is_scheduled and self._keeps(Detail(None, _SCHEDULE))
        new.stack_tables = old.stack_tables and self._stack_tables(old.stack_tables)
        if not self._keeps(Detail(None, NAME)):
            new.name = "reduced"
        self._rename(computations)
        return draft

    def _stack_tables(self, tables: StackTables) -> StackTables | None:
        if not (self._keeps(Detail(None, METADATA)) or self._needs_frames):
            return None

        def kept(names: Sequence[str], stem: str) -> list[str]:
            return [
                name if self._keeps(Detail(None, METADATA, name)) else f"{stem}_{number}"
                for number, name in enumerate(names)
            ]

        return tables._replace(
            file_names=kept(tables.file_names, "file"),
            function_names=kept(tables.function_names, "function"),
        )

    def _strip(self, old: Instruction, new: Instruction) -> None:
        new.attributes, row = self._attributes(old, old.attributes), custom_call_row(old)
        if BEFORE_COMPILING in row.traits:  # a marker is not valid without its sharding
            new.attributes = new.attributes.replace(sharding=old.attributes["sharding"])
        if new.attributes.get("is_composite"):  # nor is a composite without its name
            notes = old.attributes["frontend_attributes"]
            new.attributes = new.attributes.replace(frontend_attributes=notes)
        plain = {key: _without_names(value) for key, value in new.attributes.items()}
        plain = {key: value for key, value in plain.items() if value is not new.attributes[key]}
        if plain and not self._keeps(Detail(old, _SHARDING_NAMES)):
            new.attributes = new.attributes.replace(**plain)
        if old.metadata and not self._keeps(Detail(old, METADATA)):
            new.metadata = None
        elif old.metadata:
            fields = old.metadata.fields.items()
            kept = {key: value for key, value in fields if self._keeps(Detail(old, METADATA, key))}
            new.metadata = Metadata(kept) if kept else None
            self._needs_frames |= "stack_frame_id" in kept
        if old.control_predecessors and not self._keeps(Detail(old, _EDGES)):
            for earlier in new.control_predecessors:
                new.remove_control_predecessor(earlier)
        is_users_own = old.opcode == "custom-call" and row == CustomCall("other")
        if is_users_own and not self._keeps(Detail(old, _TARGET)):
            new.attributes = new.attributes.replace(custom_call_target="target")

    def _attributes(
        self,
        owner: Instruction | Computation | None,
        attributes: Attributes,
        optional: tuple[str, ...] = (),
    ) -> Attributes:
        changes: dict[str, object] = {}
        for key, value in attributes.items():
            field = attributes.schema.get(key)
            if key == "frontend_attributes":
                pairs = tuple(pair for pair in value if self._keeps(Detail(owner, key, pair[0])))
                if pairs != value:
                    changes[key] = pairs or None
            elif field is None or field.role or key in optional or key in _OPTIONAL:
                is_needed = isinstance(value, UnknownCallees) or (field and field.required)
                if not is_needed and not self._keeps(Detail(owner, key)):
                    changes[key] = None
        return attributes.replace(**changes) if changes else attributes

    def _rename(self, computations: list[Computation]) -> None:
        draft, entry = self._draft, self._base.entry
        # That mark is how a module without `num_partitions` shows that it has been partitioned.
        roles = {entry: "main_spmd" if "_spmd" in entry.name else "main"}
        for site in (site for c in computations for site in c.call_sites):
            for position, callee in enumerate(site.callees):
                known = _ROLES.get(site.opcode, ("computation",))
                roles.setdefault(callee, known[min(position, len(known) - 1)])
        named: list[tuple[Instruction | Computation, Instruction | Computation, str]] = []
        for computation in computations:
            named.append((computation, draft.copy_of(computation), roles[computation]))
            named += [(i, draft.copies[i], i.opcode) for i in computation.instructions]
        kept = {old: old.name for old, _, _ in named if self._keeps(Detail(old, NAME))}
        names = Names(kept.values())
        for old, new, stem in named:
            if old not in kept:
                new.name = names.fresh(stem)
