"""The recurrent layers: what all of them share, and a folder for each."""
