"""The HTTP interface: one file of routes for each resource."""
