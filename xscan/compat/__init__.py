"""xscan under other libraries' names: `mamba_ssm` and `transformers`. Both need torch."""
