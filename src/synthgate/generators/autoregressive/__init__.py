"""The default generator without differential privacy: a small autoregressive network."""
