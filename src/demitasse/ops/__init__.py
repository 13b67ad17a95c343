"""The layers: their argument checks and their reference formulas."""
