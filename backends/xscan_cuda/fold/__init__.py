"""What scans and reductions share: tiles, their way through shared memory, and launches."""
