"""Making a module small while it still shows a problem.

A `Candidate` is a valid module with its arguments. `narrowing.py`, `edits.py`, `stripping.py` and
`dimensions.py` make smaller ones from it, `search.py` decides which to try, and `trials.py` runs
the test on them. The test is the user's command, or the comparison with XLA in `mismatch.py`.
"""
