"""The part of the user's program that an array came from."""

from hlo_opt.analysis.peak import Resident
from hlo_opt.analysis.provenance import Provenance, Trail
from hlo_opt.analysis.values import Frame, Place
from hlo_opt.ir.module import Module


class Origins:
    """A computation with several callers is traced through the one that is running."""

    def __init__(self, module: Module) -> None:
        self._provenance = Provenance(module)
        self._trails: dict[Frame, Trail] = {}

    def op_name(self, place: Place) -> str | None:
        return self._provenance.op_name(place.instruction)

    def trail(self, place: Place) -> Trail:
        return self._provenance.trail(place.instruction, self._within(place.frame))

    def group(self, resident: Resident, key: str) -> str:
        """Its label under `--group-by=key`."""
        if key == "shape":  # of the array, where the instruction's may be a tuple
            return resident.shape.plain.text
        place = resident.place
        return self._provenance.group(place.instruction, key, self._within(place.frame))

    def description(self, resident: Resident) -> str:
        """The most telling thing known: an argument's name, a line, a scope, or else the opcode."""
        writer, trail = resident.place.instruction, self.trail(resident.place)
        if writer.opcode == "parameter":
            return self.op_name(resident.place) or f"%{writer.name}"
        operation = (self.op_name(resident.place) or "").rpartition("/")[2] or writer.opcode
        where = trail.source or "/".join(trail.scope)
        return " ".join(filter(None, [where, operation, trail.phase and f"({trail.phase})"]))

    def _within(self, frame: Frame) -> Trail:
        unknown = []
        while frame not in self._trails and frame.caller:
            unknown.append((frame, frame.caller.instruction))
            frame = frame.caller.frame
        trail = self._trails.get(frame, Trail())
        for callee, site in reversed(unknown):
            trail = self._trails[callee] = self._provenance.callee_trail(site, trail)
        return trail
