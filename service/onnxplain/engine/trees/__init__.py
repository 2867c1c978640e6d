"""Tree ensembles, and the kernels that explain them."""
