"""Recurrent layers, a folder each."""
