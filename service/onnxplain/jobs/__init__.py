"""Jobs: a file's rows, cut into chunks that any worker may run, and read back as results or a summary."""
