"""What a profiler measured, and which instruction it belongs to.

`xplane.py` and `trace.py` turn a file into planes of events. `programs.py` sorts those by program
and device, and `reading.py` puts a session's hosts together. `matching.py` finds a module's program
and its instructions, `runs.py` tells its runs apart, and `measurement.py` adds them up, with
the overlaps and pauses of `timeline.py`.
"""
