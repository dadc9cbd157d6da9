"""The stored form of graphs and functions: a flat table of records, for files, pickles and deep copies.

Pickles name `start_reading`, `read_records` and `restore_notes` in this module, so those stay for ever.
"""

from graphc.saving.pickles import copied, read_records, reduced, restore_notes, start_reading

__all__ = ["copied", "read_records", "reduced", "restore_notes", "start_reading"]
