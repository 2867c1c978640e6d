"""The supervised processes that load and run models, and the tasks that they run."""
