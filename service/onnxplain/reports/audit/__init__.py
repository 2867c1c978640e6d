"""The faithfulness audit: checks of a model and a method on a data set, and one verdict."""
