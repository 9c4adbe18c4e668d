"""What scans and reductions share: tiles, passes over them, and an operator's states."""
