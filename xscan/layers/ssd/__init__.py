"""The Mamba-2 state space layer."""
