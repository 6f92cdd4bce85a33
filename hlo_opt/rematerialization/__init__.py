"""Rematerialization: computing arrays again just before they are needed, in place of keeping them.

Each file builds on those above it.
- `steps.py`: one computation as steps that read, make and overwrite arrays.
- `plan.py`: a sequence of those steps, in which one may repeat, and the memory that it needs.
- `evict.py`: adds the repeats that free the most memory for their time.
- `prune.py`: drops the repeats that a limit does not need.
- `fusing.py`: on a GPU, joins a repeat with the kernel next to it.
- `rewrite.py`: turns a plan into instructions.
- `planner.py`: takes the plans of a module's computations down to a target together.
- `versions.py`: a changed copy of the module, with its peak and its time.
- `search.py`: tries plans, and lets the memory model judge the version that each gives.
- `scans/`: chooses afresh what a forward loop stacks for a backward one.
- `donation.py`: the module that an older JAX would run, which has no donated arguments.
- `driver.py`: searches from each choice of stacks, and takes the best. Start here.
"""
