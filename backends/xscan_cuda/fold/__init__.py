"""What the scan, reduce and map engines share.

A kernel reaches memory in one of two ways: a block stages a tile in shared memory (`tiled.py`), or
each thread goes straight to its elements (`direct.py`).
"""
