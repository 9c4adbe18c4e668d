"""The gated delta rule: DeltaNet, Gated DeltaNet and Kimi Delta Attention."""
