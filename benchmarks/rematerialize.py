"""The hook's memory limits inside real compiles, beside jax.checkpoint and XLA's own pass.

Memory is XLA's own figure. Times on the H100 are estimates, as compile_for.py describes.
"""

from compile_for import WRAPS, Target, allocated_bytes, estimated_seconds, limit_at, run  # isort: skip

import argparse
import json
import statistics
import time
import warnings
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jax.stages import Compiled
from training_steps import PROGRAMS

import hlo_opt

FIVE = "gpt", "gpt_dropout", "resnet", "unet", "experts"
LIMITS = 0.75, 0.5, 0.35, 0.25
XLA_LIMITS = 0.75, 0.6, 0.45  # a tighter limit can give its pass a worse result
RESULTS = Path("build/rematerialize")


class Point(NamedTuple):
    ratio: float  # of the default's temporaries
    extra: float  # estimated time
    is_met: bool = True

    def __str__(self) -> str:
        return f"{self.ratio:.3f} {self.extra:+6.1%}{'' if self.is_met else ' NOT MET'}"


class Step:
    """A program, and its default compile."""

    def __init__(self, target: Target, name: str) -> None:
        self.target, self.name = target, name
        self.default = target.compile(name, WRAPS["default"])
        self._seconds = estimated_seconds(self.default)

    def point(self, compiled: Compiled) -> Point:
        sizes = [c.memory_analysis().temp_size_in_bytes for c in (compiled, self.default)]
        return Point(sizes[0] / sizes[1], estimated_seconds(compiled) / self._seconds - 1)

    def ours(self, fraction: float) -> tuple[Point, Compiled]:
        limit = limit_at(fraction, self.default)
        compiled, record = self.target.compile_by_hook(self.name, limit)
        assert not record.fits or allocated_bytes(compiled) <= limit, f"OVERSHOT: {record}"
        return self.point(compiled)._replace(is_met=allocated_bytes(compiled) <= limit), compiled


def say(name: str, way: str, result: object) -> None:
    print(f"{name:20}{way:26}{result}", flush=True)


def limits_and_peers(target: Target, name: str) -> None:
    step, points = Step(target, name), dict[str, Point]()

    def note(way: str, point: Point) -> None:
        points[way] = point
        say(name, way, point)

    for fraction in LIMITS:
        note(f"ours {fraction}", step.ours(fraction)[0])
    note("checkpoint", step.point(target.compile(name, WRAPS["checkpoint"])))
    for fraction in XLA_LIMITS:
        note(f"xla {fraction}", step.point(target.compile_by_xla(name, fraction, step.default)))
    note("xla", min(points[f"xla {fraction}"] for fraction in XLA_LIMITS))
    for peer in "checkpoint", "xla":
        note(f"ours at {peer}", step.ours(points[peer].ratio)[0])
    RESULTS.mkdir(parents=True, exist_ok=True)
    (RESULTS / f"{name}.json").write_text(json.dumps(points))


def stored(name: str) -> dict[str, Point]:
    points = json.loads((RESULTS / f"{name}.json").read_text())
    return {way: Point(*fields) for way, fields in points.items()}


def summary() -> None:
    results = [*map(stored, FIVE)]
    for fraction, least, most in zip(LIMITS, (5, 5, 5, 4), (None, 0.09, None, 0.21), strict=True):
        met = [points[f"ours {fraction}"] for points in results]
        met = [point for point in met if point.is_met]
        mean = statistics.mean(point.extra for point in met)
        target = f" (target {most:.0%})" if most else ""
        print(f"Limit {fraction}: met on {len(met)} (target {least}), for {mean:.1%}{target}")
    for peer, target in ("xla", "5"), ("checkpoint", "3, and within 3 points on the others"):
        pairs = [(points[f"ours at {peer}"], points[peer]) for points in results]
        gaps = [ours.extra - theirs.extra for ours, theirs in pairs if ours.is_met]
        print(
            f"At the memory of {peer}: met on {len(gaps)}, no slower on"
            f" {sum(gap <= 0 for gap in gaps)} (target {target}); at worst {100 * max(gaps):+.1f}"
        )


def picture() -> None:
    import matplotlib.pyplot as plt
    from matplotlib.ticker import PercentFormatter

    figure, axes = plt.subplots(1, 3, figsize=(9, 3.3), sharey=True, layout="constrained")
    for name, plot in zip(("gpt", "resnet", "experts"), axes, strict=True):
        points = stored(name)
        for peer, label, style in (
            ("ours ", "hlo-opt", "o-"),
            ("xla ", "XLA's pass", "s"),
            ("checkpoint", "jax.checkpoint", "D"),
        ):
            shown = [point for way, point in points.items() if way.startswith(peer)]
            ratios, extras, _ = zip(*sorted(shown + [Point(1, 0)] * ("-" in style)), strict=True)
            plot.plot(ratios, extras, style, label=label, markersize=5)
        plot.set(title=name, xlabel="temporaries, of the default's", xlim=(0, 1.03))
        plot.xaxis.set_major_formatter(PercentFormatter(1))
        plot.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        plot.spines[["top", "right"]].set_visible(False)
    axes[0].set_ylabel("estimated extra time on an H100")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    figure.savefig(RESULTS / "rematerialize.png", dpi=110)


def scan(target: Target) -> None:
    step = Step(target, "gpt_scan")
    for fraction in 0.5, 0.25, 0.15:
        say(step.name, f"ours {fraction}", step.ours(fraction)[0])
    say(step.name, "checkpoint", step.point(target.compile(step.name, WRAPS["checkpoint"])))


def huge(target: Target) -> None:
    compiled, record = target.compile_by_hook("gpt_huge", 40 << 30)
    say("gpt_huge", "ours 40 GiB", f"{allocated_bytes(compiled) / 2**30:.2f} GiB; {record}")


def sharded(target: Target) -> None:
    def overlapped(compiled: Compiled) -> str:
        cost = hlo_opt.cost(hlo_opt.parse(compiled.as_text())).to_dict()
        gathers = [row for row in cost["collectives"] if row["opcode"].startswith("all-gather")]
        return f"{sum(bool(row['overlapped']) for row in gathers)} of {len(gathers)}"

    step = Step(target, "gpt")
    point, compiled = step.ours(0.5)
    counts = f"{overlapped(compiled)} all-gathers overlap; by default {overlapped(step.default)}"
    say("gpt, four ways", "ours 0.5", f"{point}; {counts}")


def hook_time(target: Target) -> None:
    seconds = {}
    for name in "gpt", "gpt_deep", "gpt_deeper":
        lowered = target.lower(*PROGRAMS[name](WRAPS["default"]))
        start = time.perf_counter()
        default = lowered.compile(target.options)
        xla_seconds = time.perf_counter() - start
        seconds[name] = target.compile_by_hook(name, limit_at(0.5, default))[1].hook_seconds
        ratio = f"{seconds[name] / xla_seconds:.2f} of XLA's {xla_seconds:.1f} s"
        ratio += " (target 0.5)" * (name != "gpt_deeper")
        say(name, "the hook's time at 0.5", f"{seconds[name]:.1f} s, {ratio}")
    print(f"Ten times the layers: {seconds['gpt_deeper'] / seconds['gpt']:.1f} (target 15)")


def on_the_cpu() -> None:
    for name in [name for name in PROGRAMS if name.endswith("_small") or name == "lstm"]:
        step = Step(Target(None), name)
        _, expected = run(step.default, name, rounds=1)
        for fraction in 0.5, 0.25 if "scan" in name else 0.35:
            point, compiled = step.ours(fraction)
            _, moments = run(compiled, name, rounds=1)
            distance = np.linalg.norm(moments - expected) / np.linalg.norm(expected)
            verdict = f"gradients differ by {distance:.1e}" if distance else "bit-equal"
            met = "" if point.is_met else " NOT MET"
            say(name, f"ours {fraction}, on the CPU", f"{point.ratio:.3f}{met}, {verdict}")


def main() -> None:
    @cache
    def h100(devices: int = 1) -> Target:
        return Target(arguments.corpus / "devices/h100_sxm.txtpb", devices)

    parts: dict[str, Callable[[], None]] = {
        **{name: lambda name=name: limits_and_peers(h100(), name) for name in FIVE},
        "summary": summary,
        "picture": picture,
        "scan": lambda: scan(h100()),
        "huge": lambda: huge(h100()),
        "sharded": lambda: sharded(h100(4)),
        "cpu": on_the_cpu,
        "time": lambda: hook_time(h100()),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="has devices/h100_sxm.txtpb")
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)}; by default all")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", "(?s).*does not fit")
    warnings.filterwarnings("ignore", ".*may be far off")  # no time is printed for the CPU
    for name in arguments.parts or parts:
        parts[name]()


if __name__ == "__main__":
    main()
