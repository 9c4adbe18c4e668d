"""The short causal convolution that comes before a recurrent layer."""
