"""A year of hourly readings with gaps. Arguments: backends (default: all here).

It draws gappy_series.png in the current folder.
"""

import sys

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import xscan

WEEK = 7 * 24


def summarize(readings, months):
    """Bridge short gaps. Return a centred weekly mean and spread, and the monthly means."""
    bridged = xscan.fill_forward(readings, limit=3)
    weekly = {"by": xscan.Window(WEEK, center=True), "skipna": True, "min_count": WEEK // 2}
    monthly = xscan.mean(bridged, by=xscan.Labels(months, 12), skipna=True)
    return xscan.mean(bridged, **weekly), xscan.std(bridged, correction=1, **weekly), monthly


def with_pandas(series):
    """Compute the same in float64."""
    bridged = series.astype(np.float64).ffill(limit=3)
    weekly = bridged.rolling(WEEK, center=True, min_periods=WEEK // 2)
    return weekly.mean(), weekly.std(), bridged.groupby(series.index.month).mean()


def draw(series, mean, spread, monthly):
    """Plot the readings under their summaries."""
    figure = Figure((9, 3.2), layout="constrained")
    axes, hours = figure.subplots(), series.index
    axes.plot(hours, series, color="0.8", linewidth=0.4, label="hourly")
    axes.fill_between(hours, mean - spread, mean + spread, alpha=0.3, zorder=2, label="spread")
    axes.plot(hours, mean, label="weekly mean")
    axes.plot(hours, monthly[hours.month - 1], linewidth=1, label="monthly mean")
    axes.set_ylabel("°C")
    axes.legend(frameon=False)
    figure.savefig("gappy_series.png", dpi=90)


random = np.random.default_rng(0)
hours = pd.date_range("2025-01-01", periods=365 * 24, freq="h")
turns = 2 * np.pi * np.arange(len(hours)) / 24
weather = np.convolve(random.normal(size=len(hours)), np.hanning(120) / 3, "same")
series = pd.Series(10 - 9 * np.cos(turns / 365) - 3 * np.cos(turns) + weather, hours, np.float32)
series[random.random(len(hours)) < 0.15] = np.nan  # dropped readings
series["2025-03-10":"2025-03-24"] = series["2025-09-02":"2025-09-06"] = np.nan  # outages

arrays = series.to_numpy(), hours.month.to_numpy() - 1
for backend in sys.argv[1:] or xscan.available_backends():
    results = summarize(*(xscan.asarray(x, backend=backend) for x in arrays))
    results = [xscan.asarray(x, backend="numpy") for x in results]
    for result, expected in zip(results, with_pandas(series), strict=True):
        np.testing.assert_allclose(result, expected, atol=1e-4)
    print(f"{backend}: {series.isna().sum():,} gaps, and {np.isnan(results[0]).sum()} in the mean")
draw(series, *results)
