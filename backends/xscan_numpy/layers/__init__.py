"""Recurrent layers: what their kernels share, and a folder for each."""
