"""The child process that loads and runs models, and answers the server's messages."""
