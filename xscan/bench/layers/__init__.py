"""The suites of the layers: forward, forward and backward, and one decoding step."""
