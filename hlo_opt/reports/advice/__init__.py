"""What to change in a program so that it needs less memory.

Each change is made to a scratch copy of the module, and the memory model says what it saves.
- `changes.py`: a change, and the judge of one or several.
- `checkpoints.py`: `jax.checkpoint` around a function, a line or a scope.
- `scans.py`: the same around the body of a scan.
- `waste.py`: arguments to donate, copies in loops, and tile padding.
- `frontier.py`: what `rematerialize` reaches at each price, and the floor.
- `ranking.py`: chooses among the changes.
- `document.py`, `table.py`: the report, for scripts and for people.
"""
