"""The five public layers: their argument checks and their reference formulas."""
