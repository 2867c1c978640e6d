"""The numbers: loading a model, and answering each task for its records. Nothing here knows of a server."""
