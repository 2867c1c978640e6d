"""The API process. It never loads a model: that is done in workers, which it sends messages to."""
