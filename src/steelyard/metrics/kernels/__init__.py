"""Compiled loops. They stand in files of their own, since numba compiles a file's kernels again when it changes."""
