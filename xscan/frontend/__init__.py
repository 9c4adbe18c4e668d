"""The public functions: they check their arguments and state a problem for a backend."""
