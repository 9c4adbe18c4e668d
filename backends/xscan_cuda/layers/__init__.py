"""The recurrent layers on CUDA: a folder for each, and what they share."""
