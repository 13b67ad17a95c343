"""The backbone and the objective as `nn.Module`s, for people's own training."""
