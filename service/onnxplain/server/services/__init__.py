"""What the server can do, whether a route or a console page asks."""
