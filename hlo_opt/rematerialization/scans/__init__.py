"""Chooses afresh what a scan's forward loop stacks for its backward loop.

- `loops.py`: proves that two loops have that pattern.
- `choose.py`: decides what to stack and what to recompute, by a minimum cut.
- `kernels.py`: makes and alters the kernels that write and read slices.
- `restack.py`: rewrites the two loops.
"""
