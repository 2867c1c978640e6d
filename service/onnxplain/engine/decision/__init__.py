"""The outcome of an application, and the principal reasons for a decline."""
