"""Tasks whose result is one report on a whole file: one folder each."""
