"""Migrate a store of format 1, which version 0.1.0 wrote, into the database.

A file is removed only after its row has been committed, and whatever has a row is skipped. So a migration that was cut
short goes on at the next start, and replicas can run it side by side.
"""

from onnxplain.storage.migration.erased import remove_erased_files
from onnxplain.storage.migration.steps import migrate

__all__ = ["migrate", "remove_erased_files"]
