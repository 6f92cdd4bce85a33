"""Protos and orderings beside reading the same module's text. Run it with `make bench`."""

import gc
import random
import resource
import statistics
import time
import warnings
from collections.abc import Callable

from measure import MIXTRAL, corpus_and_rounds, verdict

import hlo_opt

QUERIES = 100_000
TIME_TARGET = 2.0
MEGABYTES_TARGET = 500


def seconds(work: Callable[[], object]) -> float:
    started = time.process_time()
    result = work()  # held, so that freeing it is not timed
    elapsed = time.process_time() - started
    del result
    return elapsed


def jobs(text: str) -> dict[str, Callable[[], object]]:
    module = hlo_opt.parse(text)
    data = hlo_opt.to_proto(module)
    scheduled = hlo_opt.parse(text)
    scheduled.schedule = hlo_opt.HloSchedule.as_written(scheduled)

    def queries(
        make: type[hlo_opt.DependencyOrdering | hlo_opt.SequentialOrdering], module: hlo_opt.Module
    ) -> Callable[[], object]:
        members = random.Random(0).choices(module.entry.instructions, k=2 * QUERIES)
        return lambda: sum(map(make(module).executes_before, members[::2], members[1::2]))

    return {
        "read the proto": lambda: hlo_opt.from_proto(data),
        "write the proto": lambda: hlo_opt.to_proto(module),
        f"{QUERIES:,} dependency queries": queries(hlo_opt.DependencyOrdering, module),
        f"{QUERIES:,} sequential queries": queries(hlo_opt.SequentialOrdering, scheduled),
    }


def main() -> None:
    corpus, rounds = corpus_and_rounds(__doc__, rounds=5)
    path = corpus / MIXTRAL
    warnings.simplefilter("ignore", hlo_opt.HloWarning)
    text = path.read_text()

    print(f"{path.stem}, in processor time; the queries include making their ordering")
    for name, work in jobs(text).items():
        # A ratio is taken within each round, so that drift cancels.
        pairs = []
        for _ in range(rounds):
            gc.collect()
            pairs.append((seconds(work), seconds(lambda: hlo_opt.parse(text))))
        ratio = statistics.median(own / reading for own, reading in pairs)
        verdict(f"{name}, over reading the text", ratio, TIME_TARGET)
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    verdict("resident megabytes, all of it", megabytes, MEGABYTES_TARGET)


if __name__ == "__main__":
    main()
