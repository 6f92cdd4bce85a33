"""The memory model: how many bytes a module needs under a given order of its instructions.

`docs/concepts.md` defines its words. Each file builds on those above it.

What no order changes is worked out once:
- `sizes.py`: the bytes of an array, with its padding, and its memory space.
- `dataflow.py`: the values, with where each is defined and used. Calls are expanded into frames.
- `aliasing.py`: the buffers, which are the sets of values that must share storage.
- `reuse.py`: the arguments and outputs, and where a new value may overwrite an old one, if the
  order lets the old one die there.

An order is then judged by a few passes over lists of integers:
- `live_ranges.py`: from an order to the first and last step of each value.
- `xla_peak.py`: from live ranges to `xla_peak_bytes`, by which XLA's scheduler chooses.
- `allocation.py`: from live ranges to what a compiler allocates, by XLA's buffer assignment.
- `footprint.py`: `peak_bytes` of any order. For a compiled module of a known platform, that is the
  allocation. For any other, it is the most that is live at one step, by the rules of `reuse.py`.
- `peak.py`: for the module's own order, where the peak is and what is live there.
- `hazards.py`: whether a compiled module reads a buffer after overwriting it.

So there are three counts: XLA's, the allocation, and the most that is live. They share the values
and the timeline, and differ in which values share storage. The first two trust that a buffer's
values take turns, as a compiler has seen to. The third does not: where two of them overlap it
counts both, for the copy that is to come.

A report starts at `Peak`, and whatever compares orders starts at `Footprint`. What to expect of a
lowered module needs a scheduler, and so is in `scheduling/expected_peak.py`.
"""
