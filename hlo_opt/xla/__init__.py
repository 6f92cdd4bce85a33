"""Running a module on the real XLA, through JAX in a child process."""
