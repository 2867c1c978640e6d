"""What outlasts a request: the store, which keeps things, and the cache, which may forget them."""
