"""Noise that is serially correlated along one predictor, measured without choosing a bandwidth first.

In the cosine transform of y, AR(1) noise has the power σ² / (1 + ρ² − 2ρ cos ω), and a smooth trend adds
power that falls as ω⁻⁴. Whittle's likelihood weighs every ρ together with every strength of the trend.
Residuals would not serve: a fit that follows the noise leaves none of its correlation in them.
"""

from typing import NamedTuple

import numpy as np
from numpy.polynomial.chebyshev import chebvander
from scipy.fft import dct

FEWEST_SITES = 20
_RHO = np.tanh(np.linspace(-2, 3, 201))[:, None]
_TRENDS, _BINS = 30, 160


class Serial(NamedTuple):
    """One response's noise, at unit weight. Neighbours are rows with successive values of x."""

    rho: float
    rho_stderr: float
    variance: float
    long_run: float  # what each row adds to the variance of a long sum
    df: float  # the degrees of freedom of that estimate
    frequencies: np.ndarray
    counts: np.ndarray  # how many cosines each stands for
    spectrum: np.ndarray

    @property
    def evident(self) -> bool:
        """Whether the correlation is beyond doubt, and strong enough to mislead."""
        return self.rho > max(0.2, 3.5 * self.rho_stderr)

    def passed(self, df: float) -> float:
        """The mean power of the noise that a smoother of `df` degrees of freedom lets through."""
        shares = self.counts * np.exp(-np.pi * (self.frequencies / max(df, 1)) ** 2 / 4)
        return float(shares @ self.spectrum / shares.sum())


def measure_serial(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> list[Serial]:
    """The noise of each column of y, or nothing if x has too few values. Tied rows count as their mean."""
    x, y, weights = (array[weights > 0].astype(float) for array in (x, y, weights))
    sites, site = np.unique(x, return_inverse=True)
    if len(sites) < FEWEST_SITES:
        return []
    totals, found = np.bincount(site, weights), []
    share, ties = np.mean(1 / totals), len(x) - len(sites)
    for column in (y - y[0]).T:
        means = np.bincount(site, weights * column) / totals
        serial = _whittle(_evened(sites, means) / np.sqrt(share))
        if ties >= FEWEST_SITES:  # Tied rows may share some of their noise, which no weight averages away.
            own = np.sum(weights * (column - means[site]) ** 2) / ties
            serial = serial._replace(variance=own + max(serial.variance - own, 0) * share)
        found.append(serial)
    return found


def _polynomial(x: np.ndarray, y: np.ndarray, degree: int) -> np.ndarray:
    basis = chebvander((x - x[0]) / (x[-1] - x[0]) * 2 - 1, degree)
    return basis @ np.linalg.lstsq(basis.T @ basis, y @ basis)[0]


def _evened(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """y less a line, and less the jitter that uneven steps in x give a trend, which would pass for noise."""
    ranks, degree = np.arange(float(len(x))), min(16, len(x) // 16)
    if np.ptp(np.diff(x)) > 1e-3 * np.diff(x).min():
        trend = _polynomial(x, y, degree)
        y = y - trend + _polynomial(ranks, trend, 2 * degree)
    return y - _polynomial(ranks, y, 1)


def _whittle(y: np.ndarray) -> Serial:
    n, size = len(y), np.abs(y).max() or 1.0
    edges = np.unique(
        np.append(np.geomspace(2, n, _BINS // 2), np.linspace(2, n, _BINS // 2)).round().astype(int)
    )
    power = np.add.reduceat(dct(y / size, norm="ortho") ** 2, edges[:-1]) + 1e-100
    counts, k = np.diff(edges), (edges[:-1] + edges[1:] - 1) / 2

    def noise(k: np.ndarray) -> np.ndarray:
        return 1 / (1 + _RHO**2 - 2 * _RHO * np.cos(np.pi * k / n))

    trend = 1 + (np.geomspace(1, n / 4, _TRENDS)[:, None] / k) ** 4
    log_size = np.log(np.einsum("rk,tk->rt", power / noise(k), 1 / trend) / counts.sum())
    log_volume = (np.log(noise(k)) @ counts)[:, None] + np.log(trend) @ counts
    # On few rows a ρ near 1 explains any trend as well, so the prior leans away from that.
    log_odds = 2 * np.log(1 - _RHO**2) - (counts.sum() * log_size + log_volume) / 2
    odds = np.exp(log_odds - log_odds.max())

    def moments(values: np.ndarray) -> tuple[float, float]:
        mean = np.sum(odds * values) / odds.sum()
        return mean, np.sum(odds * (values - mean) ** 2) / odds.sum()

    log_size += 2 * np.log(size)
    (rho, rho_variance), (log_run, doubt) = moments(_RHO), moments(log_size - 2 * np.log(1 - _RHO))
    variance, k = np.exp(moments(log_size - np.log(1 - _RHO**2))[0]), np.append([0, 1], k)
    spectrum = np.exp(moments(log_size)[0] + odds.sum(axis=1) @ np.log(noise(k)) / odds.sum())
    # Negative correlation is given no credit, since a short window gains little from it.
    long_run, df = max(np.exp(log_run + doubt / 2), variance), 2 / (doubt + 2 / n)
    return Serial(rho, np.sqrt(rho_variance), variance, long_run, df, k, np.append([1, 1], counts), spectrum)
