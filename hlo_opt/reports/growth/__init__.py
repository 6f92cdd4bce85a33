"""Where a metric grew between two versions of a program, for `hlo-diff` and for baselines."""
