"""What a job's results say about its rows as a whole."""
