"""The benchmark's harness and its headline table, which `jlinear bench` runs."""
