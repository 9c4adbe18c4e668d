"""The scans and reductions. Each has its recipe, gradient, record and signature side by side."""
