"""Fuzzes a reader with atheris: `run.py text|proto FOLDER [libFuzzer's options]`.

FOLDER keeps the inputs that reached new code. `run.py text|proto FILE` tries one input again.
"""

import sys
import warnings
from pathlib import Path
from random import Random

import atheris

with atheris.instrument_imports(include=["hlo_opt"]):
    import properties
    import proto_mutator
    import seeds
    import text_mutator

    from hlo_opt import HloWarning
    from hlo_opt.proto import messages
    from hlo_opt.proto.modules import find_container

_DONORS = [path.read_text() for path in sorted(seeds.TESTDATA.rglob("*.hlo"))]
_SHARE_OF_BYTE_CHANGES = 0.1
_SHARE_OF_PBTXT = 0.05  # it is slow, and differs from the binary form only until it is parsed


def mutate_text(data: bytes, most: int, seed: int) -> bytes:
    random = Random(seed)
    if random.random() < _SHARE_OF_BYTE_CHANGES:
        return bytes(atheris.Mutate(data, most))
    text = text_mutator.mutate(messages.to_string(data), random.choice(_DONORS), random)
    return messages.to_bytes(text)[:most]


def mutate_proto(data: bytes, most: int, seed: int) -> bytes:
    random = Random(seed)
    container = find_container(data)
    if container is None:
        return mutate_text(data, most, seed)
    if random.random() < _SHARE_OF_BYTE_CHANGES:
        return bytes(atheris.Mutate(data, most))
    proto_mutator.mutate(container.hlo_module, random)
    if random.random() < _SHARE_OF_PBTXT:
        return mutate_text(messages.to_text(container).encode(), most, seed)
    return messages.to_binary(random.choice([container, container.hlo_module]))[:most]


def main() -> None:
    script, reader, place, *options = sys.argv
    warnings.simplefilter("ignore", HloWarning)
    folder = Path(place)
    if not folder.exists():
        inputs = seeds.protos() if reader == "proto" else map(str.encode, seeds.texts())
        folder.mkdir(parents=True)
        for number, data in enumerate(inputs):
            (folder / f"seed-{number}").write_bytes(data)
    mutate = {"text": mutate_text, "proto": mutate_proto}[reader]
    atheris.Setup([script, place, *options], properties.check, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
