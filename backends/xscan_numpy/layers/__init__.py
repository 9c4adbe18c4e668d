"""Recurrent layers: the passes that they share, and a folder for each."""
