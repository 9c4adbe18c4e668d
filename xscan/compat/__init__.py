"""xscan under the names of mamba-ssm, causal-conv1d and fla, and in transformers. Needs torch."""
