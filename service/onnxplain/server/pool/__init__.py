"""The worker processes, and the queues of work that wait for them."""
