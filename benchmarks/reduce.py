"""Plants five faults in large models, and reduces each with `hlo-reduce`.

A fault is a few instructions in an arrangement that no model has. The test looks for it in the
candidate, and so stands for a compiler that crashes on it. This file is also that test.
"""

import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from measure import MIXTRAL, corpus_and_rounds, verdict

import hlo_opt
from hlo_opt.ir.graph import Instruction
from hlo_opt.ir.module import Module, callees_first

MOST_TESTS, MOST_EXTRA, MOST_SECONDS = 300, 5, 60


class Fault(NamedTuple):
    model: str
    within: str  # the opcode that must lead to its computation; empty if it is planted in the entry
    chains: tuple[tuple[str, ...], ...]  # opcodes, each of which reads the one before
    smallest: int  # instructions of the smallest module that has it


# A parameter and the chains, then a caller and its operand, then a condition of two instructions.
FAULTS = {
    "entry": Fault(MIXTRAL, "", (("cbrt", "tan"),), 3),
    "far apart": Fault("models/llama31_8b.hlo", "", (("cbrt", "tan"), ("erf", "cbrt")), 5),
    "loop": Fault("models/deepseek.hlo", "while", (("cbrt", "tan"),), 7),
    "long chain": Fault("models/torax.hlo", "while", (("erf", "cbrt", "tan"),), 8),
    "fusion": Fault("jax/gpt.cpu.hlo", "fusion", (("cbrt", "tan"),), 5),
}


def places(module: Module, fault: Fault) -> list[Instruction]:
    sites = [s for c in module.computations for s in c.call_sites if s.opcode == fault.within]
    homes = (
        callees_first(site.callees[0] for site in sites) if fault.within else module.computations
    )
    return [instruction for home in homes for instruction in home.instructions]


def shows(module: Module, fault: Fault) -> bool:
    def ends(chain: tuple[str, ...], last: Instruction) -> bool:
        for opcode in reversed(chain):
            if last.opcode != opcode:
                return False
            last = last.operands[0]
        return True

    instructions = places(module, fault)
    return all(any(ends(chain, last) for last in instructions) for chain in fault.chains)


def plant(module: Module, fault: Fault) -> None:
    """Each chain goes between a float array and its users, spread evenly over those that fit."""
    fitting = [
        instruction
        for instruction in places(module, fault)
        if fault.within or instruction.parent is module.entry
        if instruction.opcode in ("add", "multiply") and instruction.users
        if instruction.shape.rank and instruction.shape.element_type in ("bf16", "f32", "f64")
    ]
    for number, chain in enumerate(fault.chains):
        value = fitting[len(fitting) * (2 * number + 1) // (2 * len(fault.chains) + 1)]
        builder = hlo_opt.Builder(value.parent)
        for opcode in chain:
            new = builder.op(opcode, value, shape=value.shape, name=f"planted_{opcode}.{number}")
            value.replace_uses_with(new)
            value = new
    if module.schedule is not None:
        module.schedule.update()


def run_test(name: str, log: str, path: str) -> None:
    found = shows(hlo_opt.load(path), FAULTS[name])
    with open(log, "a") as file:
        print(time.process_time(), file=file)
    os._exit(not found)  # the time of a normal exit would count as the reducer's


def cpu_seconds_of_children() -> float:
    times = os.times()
    return times.children_user + times.children_system


def reduce(name: str, fault: Fault, corpus: Path, folder: Path) -> None:
    module = hlo_opt.load(corpus / fault.model)
    if shows(module, fault):
        sys.exit(f"{fault.model} has the fault before it is planted")
    plant(module, fault)
    planted, small, log = folder / "planted.hlo", folder / "small.hlo", folder / f"{name}.log"
    planted.write_text(hlo_opt.to_text(module))
    test = shlex.join([sys.executable, __file__, "--test", name, str(log)])
    command = [Path(sys.executable).with_name("hlo-reduce"), planted, f"--test={test}", "-o", small]
    started = cpu_seconds_of_children()
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    seconds = cpu_seconds_of_children() - started
    if result.returncode or not shows(reduced := hlo_opt.load(small), fault):
        sys.exit(f"{name}: the fault was lost\n{result.stderr}")
    times = [float(line) for line in log.read_text().split()]
    size, own_seconds = reduced.instruction_count, seconds - sum(times)
    is_met = size - fault.smallest <= MOST_EXTRA and len(times) <= MOST_TESTS
    print(
        f"{name:<10} {fault.model:<24} {module.instruction_count:>6,} to {size:>2} instructions"
        f" (smallest {fault.smallest}), {len(times):>3} tests, {own_seconds:4.1f} s besides them:"
        f" {'met' if is_met else 'MISSED'}",
        flush=True,
    )
    if fault.model == MIXTRAL:
        verdict("CPU seconds on Mixtral, besides the tests", own_seconds, MOST_SECONDS)


def main() -> None:
    if sys.argv[1:2] == ["--test"]:
        run_test(*sys.argv[2:])
    corpus, _ = corpus_and_rounds(__doc__, rounds=1)
    print(f"Targets: at most {MOST_EXTRA} instructions above the smallest, in {MOST_TESTS} tests")
    with tempfile.TemporaryDirectory() as folder:
        for name, fault in FAULTS.items():
            reduce(name, fault, corpus, Path(folder))


if __name__ == "__main__":
    main()
