"""Users' functions of elements, which may be matrices and nests of them.

A function is recorded at every call, which is what notices a changed closure. So the record is
coarse and cheap: a `Program` with one step for a matrix product or a solve. Only a new program is
expanded into scalar graphs, and one too large for that is run on whole arrays.
"""
