"""Finds numbers whose values lie in narrow clusters, such as the latitudes of a few cities.

At the scale of the whole field, differences within a cluster vanish. So such a number gets three more inputs:
its offset from the nearest cluster's centre, the square of that, and whether it lies outside the cluster.
Clusters are runs of dense neighbourhoods, as in DBSCAN (Ester et al., 1996).
"""

import numpy as np

from kwikbandit.core.arrays import Floats

NUMBER, CLUSTER_CENTRE, INVERSE_WIDTH, REACH = range(4)
"""The columns of `Basis.clusters`. NUMBER is the number's input. A value further than REACH is novel."""
_GRID, _FEWEST_ROWS = 128, 4
"""Density is judged at about this many quantiles, which are at least this many rows apart."""
_DENSITY = 10
"""A cluster is this many times as dense as values spread evenly over the field's range."""
_VISIBLE = 0.1
"""A cluster as wide as this share of the field's scale needs no offset."""
_INSIDE, _NEAR, _NEAR_SHARE = 3, 8, 0.15
"""Between these many standard deviations from a cluster's centre lie at most this share of its rows."""
_STRAY_SHARE = 0.01
"""If more values than this lie between clusters, another is no surprise."""


def find_clusters(table: Floats, centres: Floats, inverse_spreads: Floats) -> Floats:
    """The rows of `Basis.clusters`. Each row of `table` holds a number's sorted values, and then NaN."""
    step = max(table.shape[1] // _GRID, _FEWEST_ROWS)
    grid = table[:, ::step]
    points = np.sum(~np.isnan(grid), axis=1)
    found = [np.zeros((0, REACH + 1))]
    if grid.shape[1] > 4:
        ranges = grid[np.arange(len(grid)), np.maximum(points - 2, 0)] - grid[:, 1]
        limits = 2 * ranges / (points * _DENSITY)
        widths = grid[:, 2:] - grid[:, :-2]
        dense = widths < limits[:, None]
        for number in np.flatnonzero((dense & (widths > 0)).any(axis=1)):
            values = table[number][~np.isnan(table[number])]
            runs = _merged(grid[number, :-2][dense[number]], grid[number, 2:][dense[number]], limits[number])
            candidates = [_centre_and_spread(values, *run, limits[number]) for run in runs]
            isolated = [each for each in candidates if _is_isolated(values, *each)]
            middles, spreads = np.reshape(isolated, (-1, 2)).T
            scales = np.maximum(np.abs(middles - centres[number]), 1 / (inverse_spreads[number] or np.inf))
            if np.any((spreads > 0) & (4 * spreads < _VISIBLE * scales)):
                reaches = limits[number] + 8 * spreads
                strays = np.all(np.abs(values[:, None] - middles) > reaches, axis=1)
                reaches[:] = np.inf if strays.mean() > _STRAY_SHARE else reaches
                inverses = np.divide(1, spreads, np.zeros_like(spreads), where=spreads > 1e-300)
                found.append(np.column_stack([np.full(len(middles), number), middles, inverses, reaches]))
    return np.vstack(found)


def _is_isolated(values: Floats, centre: float, spread: float) -> bool:
    """Whether few values lie just outside. A stretch of a wide peak that is dense by chance has many."""
    distances = np.abs(values - centre)
    inside, near = (np.count_nonzero(distances <= deviations * spread) for deviations in (_INSIDE, _NEAR))
    return bool(near - inside + _FEWEST_ROWS / 2 <= _NEAR_SHARE * inside)


def _merged(lows: Floats, highs: Floats, least_gap: float) -> list[tuple[float, float]]:
    """Join sorted intervals, except across gaps that are large beside both neighbours."""
    runs: list[tuple[float, float]] = []
    for low, high in zip(lows.tolist(), highs.tolist(), strict=True):
        start = low
        while runs and start - runs[-1][1] < max(least_gap, high - start, runs[-1][1] - runs[-1][0]):
            start = runs.pop()[0]
        runs.append((start, high))
    return runs


def _centre_and_spread(values: Floats, low: float, high: float, margin: float) -> tuple[float, float]:
    """The mean and standard deviation of the values around an interval, without outliers."""
    members = values[(low - margin / 2 <= values) & (values <= high + margin / 2)]
    # Rows from before a cluster was noticed are all rounded alike, and may be far off. So each counts once.
    distinct = np.unique(members)
    lower, median, upper = np.quantile(distinct, [0.25, 0.5, 0.75]).tolist()
    if len(distinct) < 3:
        return median, 0.0
    members = members[np.abs(members - median) <= 4 * (upper - lower)]
    return float(members.mean()), float(members.std())
