"""A worker's part in jobs: storing a file, running a step, and reading results back."""
