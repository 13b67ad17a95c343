"""Forecasts tomorrow's visitors from the last two weeks of a table with gaps: `python forecast.py`."""

import numpy as np
import pandas as pd
import torch

import demitasse as dt

random, days = np.random.default_rng(0), np.arange(730)
degrees = 12 + 9 * np.sin(days / 58) + random.normal(0, 1, 730)
visitors = 4000 + 90 * degrees + 1500 * (days % 7 > 4) + random.normal(0, 100, 730)
table = pd.DataFrame({"degrees": degrees, "visitors": visitors}, pd.date_range("2024-01-01", periods=730))
table.iloc[20::40, 0] = np.nan  # The thermometer was off.
train, test = table[:600], table[600:]

# The statistics come from the training data alone, and are saved in the state dict.
norm = dt.nn.DataNormalizer(["center", "stdev"], ignore_nan=True).fit(train)


def windows(part):
    """Each 14 days, and the next day's visitors. A gap takes the day before."""
    values = torch.tensor(norm(part).ffill().to_numpy())
    return values[:-1].unfold(0, 14, 1).flatten(1), values[14:, 1:]


weights = torch.linalg.lstsq(*windows(train)).solution
scaled = pd.Series((windows(test)[0] @ weights)[:, 0].numpy(), test.index[14:], name="visitors")
forecast = norm.inverse(scaled)  # By its name, in visitors again.

print(forecast.tail(3).round())
print(f"mean error: {(forecast - test.visitors).abs().mean():.0f} visitors")
print(f"repeating yesterday's number: {test.visitors.diff().abs().mean():.0f} visitors")
