"""Noise that is serially correlated along one predictor, measured without choosing a bandwidth first.

In the cosine transform of y, AR(1) noise has the power σ² / (1 + ρ² − 2ρ cos ω), and a smooth trend adds
power that falls faster. Whittle's likelihood weighs every ρ together with every strength of the trend.
Residuals would not serve: a fit that follows the noise leaves none of its correlation in them.
"""

from typing import NamedTuple

import numpy as np
from numpy.polynomial.chebyshev import chebvander
from scipy.fft import dct
from scipy.ndimage import uniform_filter1d

FEWEST_SITES = 20  # A site is a value of x.
# Negative correlation is given no credit, since a short window gains little from it.
_RHO = np.tanh(np.linspace(0, 3, 121))
# On few rows a ρ near 1 explains any trend as well, so the prior leans away from that.
_PRIOR = (1 - _RHO**2) ** 2 / np.sum((1 - _RHO**2) ** 2)
_FREQUENCIES = np.geomspace(1e-9, np.pi, 120)
_BINS = 120
_STRENGTHS = 24
_MOST_BLOCKS = 8
# Correlation is evident from these log odds on. It changes a band little below this ρ.
_EVIDENT = 1.2
_LEAST_RHO = 0.05
# The blocks overrule the whole series if its ρ lowers their log-likelihood by this much.
_OVERRULED = 2.0
# Parts of a series whose steps in x differ by this factor are measured apart.
_DENSER = 3
_LONG = 20_000  # On more sites, a trend's jitter is in too few of the cosines to matter.
_SIZE_WINDOW = 41  # the fewest sites over which the size of the noise is averaged


class Serial(NamedTuple):
    """One response's noise along a stretch of sites, at unit weight."""

    sites: np.ndarray
    size: np.ndarray  # the variance around each site, over its mean
    log_likelihood: np.ndarray  # of each ρ
    log_shock: np.ndarray  # log σ², for each ρ
    tied: float = np.nan  # the variance among rows that share a site, if enough do
    ties: int = 0  # its degrees of freedom
    share: float = 1.0  # the mean of 1 / a site's weight

    @property
    def posterior(self) -> np.ndarray:
        """The probability of each ρ."""
        odds = _PRIOR * np.exp(self.log_likelihood - self.log_likelihood.max())
        return odds / odds.sum()

    @property
    def rho(self) -> float:
        """The correlation from each site to the next."""
        return float(self.posterior @ _RHO)

    @property
    def variance(self) -> float:
        """That of a site's mean, times its weight."""
        return float(np.exp(self.posterior @ (self.log_shock - np.log(1 - _RHO**2))))

    @property
    def evident(self) -> bool:
        """Whether rows share their noise, with the next site or within their own."""
        log_odds = _log_mean(self.log_likelihood, _PRIOR) - self.log_likelihood[0]
        correlated = log_odds > _EVIDENT and self.rho > _LEAST_RHO
        if not self.ties:
            return bool(correlated)
        # Noise that is shared makes the sites' means vary more than their own rows account for.
        stderr = np.sqrt(2 / self.ties + 2 / len(self.sites))
        margin = max((1.5 if correlated else 4) * stderr, _LEAST_RHO)
        return bool(np.exp(self.log_shock[0] - margin) > self.tied)

    def passed(self, df: float) -> tuple[float, float]:
        """The mean power that a smoother of `df` degrees of freedom lets through, and its log's variance."""
        cycles = _FREQUENCIES * len(self.sites) / max(df, 1)
        gain = _FREQUENCIES * np.exp(-(cycles**2) / (4 * np.pi))
        logs = self.log_shock + np.log(_spectrum(_FREQUENCIES) @ gain / gain.sum())
        mean = self.posterior @ logs
        return float(np.exp(mean)), float(self.posterior @ (logs - mean) ** 2)


class Series(NamedTuple):
    """One response's noise, in stretches whose sites are about equally dense."""

    stretches: list[Serial]

    @property
    def evident(self) -> bool:
        """Whether the noise is correlated anywhere."""
        return any(serial.evident for serial in self.stretches)

    def powers(self, x: np.ndarray, leverage: np.ndarray) -> tuple[np.ndarray, float]:
        """What each row of unit weight adds to a smoother's variance, and the degrees of freedom of that."""
        powers = np.empty(len(x))
        doubts = []
        for serial, rows in self._rows(x):
            power, doubt = serial.passed(leverage[rows].sum())
            powers[rows] = power * np.interp(x[rows], serial.sites, serial.size)
            doubts.append(doubt + 4 / _window(len(serial.sites)))
        return powers, 2 / max(doubts)

    def inflation(self, df: float) -> float:
        """How many times as much a smoother of `df` degrees of freedom varies as with independent noise."""
        sites = np.array([len(serial.sites) for serial in self.stretches])
        shares = sites / sites.sum()
        pairs = zip(self.stretches, shares, strict=True)
        return float(shares @ [serial.passed(df * share)[0] / serial.variance for serial, share in pairs])

    def variances(self, x: np.ndarray) -> np.ndarray:
        """The variance of a new row of unit weight at each x."""
        variances = np.empty(len(x))
        for serial, rows in self._rows(x):
            variance = serial.variance
            if (
                serial.ties and variance > serial.tied
            ):  # No weight averages away the noise that tied rows share.
                variance = serial.tied + (variance - serial.tied) * serial.share
            variances[rows] = variance * np.interp(x[rows], serial.sites, serial.size)
        return variances

    def _rows(self, x: np.ndarray) -> list[tuple[Serial, np.ndarray]]:
        starts = [serial.sites[0] for serial in self.stretches[1:]]
        stretch = np.searchsorted(starts, x, side="right")
        return [(serial, stretch == k) for k, serial in enumerate(self.stretches)]


def measure_series(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> list[Series]:
    """The noise of each column of y, or nothing if x has too few values. Tied rows count as their mean."""
    x, y, weights = (array[weights > 0].astype(float) for array in (x, y, weights))
    sites = np.unique(x)
    if len(sites) < FEWEST_SITES:
        return []
    parts = [(x >= part[0]) & (x <= part[-1]) for part in _stretches(sites)]
    return [Series([_measure(x[rows], column[rows], weights[rows]) for rows in parts]) for column in y.T]


def _stretches(sites: np.ndarray) -> list[np.ndarray]:
    """The sites, cut where their spacing changes. One ρ cannot describe both close rows and far ones."""
    fewest = 2 * FEWEST_SITES
    steps = np.log(np.diff(sites))
    cuts = np.arange(fewest, len(steps) - fewest)
    if not len(cuts):
        return [sites]
    excess = np.abs(np.cumsum(steps - steps.mean())[cuts - 1])
    cut = cuts[np.argmax(excess / np.sqrt(cuts * (len(steps) - cuts)))]
    if abs(steps[:cut].mean() - steps[cut:].mean()) < np.log(_DENSER):
        return [sites]
    return _stretches(sites[:cut]) + _stretches(sites[cut:])


def _measure(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> Serial:
    sites, site = np.unique(x, return_inverse=True)
    y = y - y[0]
    totals = np.bincount(site, weights)
    means = np.bincount(site, weights * y) / totals
    share = float(np.mean(1 / totals))
    serial = _of_sites(sites, means / np.sqrt(share))._replace(share=share)
    ties = len(x) - len(sites)
    if ties < FEWEST_SITES:
        return serial
    return serial._replace(tied=np.sum(weights * (y - means[site]) ** 2) / ties, ties=ties)


def _of_sites(x: np.ndarray, y: np.ndarray) -> Serial:
    """The noise in one value for each site.

    A step or a spike in the curve has the spectrum of correlated noise. But it lies in one place, whereas
    noise is everywhere. So blocks of the series are also measured, each with a trend of its own.
    """
    evened = _evened(x, y)
    whole = Serial(x, _sizes(evened), *_whittle(evened))
    count = min(len(x) // FEWEST_SITES, _MOST_BLOCKS)
    pieces = zip(np.array_split(x, count), np.array_split(y, count), strict=True)
    likelihoods, shocks = np.swapaxes([_whittle(_evened(*piece)) for piece in pieces], 0, 1)
    blocks = Serial(x, whole.size, likelihoods.sum(axis=0), _log_mean(shocks.T, np.full(count, 1 / count)))
    lost = blocks.log_likelihood.max() - _log_mean(blocks.log_likelihood, whole.posterior)
    if blocks.rho < whole.rho and lost > _OVERRULED:
        return blocks
    return whole


def _whittle(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The log-likelihood and the mean of log σ² at each ρ, over all trends."""
    n = len(y)
    unit = np.abs(y).max() or 1.0
    places = np.append(np.geomspace(2, n, _BINS // 2), np.linspace(2, n, _BINS // 2))
    edges = np.unique(places.round().astype(int))
    power = np.add.reduceat(dct(y / unit, norm="ortho") ** 2, edges[:-1]) + 1e-100
    counts = np.diff(edges)
    k = (edges[:-1] + edges[1:] - 1) / 2

    trend, prior = _trends(k, n)
    noise = _spectrum(np.pi * k / n)
    log_shock = np.log((power / noise) @ (1 / (1 + trend)).T / counts.sum())
    log_volume = (np.log(noise) @ counts)[:, None] + np.log1p(trend) @ counts
    log_likelihood = -(counts.sum() * log_shock + log_volume) / 2
    marginal = _log_mean(log_likelihood, prior)
    posterior = prior * np.exp(log_likelihood - marginal[:, None])
    return marginal, np.sum(posterior * log_shock, axis=1) + 2 * np.log(unit)


def _trends(k: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray]:
    """For each trend, its power at the cosines k over the noise's, and its prior odds.

    A trend equals the noise at some cosine, and falls as a power of k.
    """
    kinds = [
        (1, max(n / 4, 16), 4, 1.0),  # a smooth curve, which on few sites may fill most cosines
        (n / 4, 4 * n, 4, 0.05),  # one with hardly any noise
        (1, n / 2, 12, 0.01),  # a wave
    ]
    powers = [(np.geomspace(low, high, _STRENGTHS)[:, None] / k) ** fall for low, high, fall, _ in kinds]
    return np.vstack(powers), np.repeat([odds for *_, odds in kinds], _STRENGTHS)


def _spectrum(frequencies: np.ndarray) -> np.ndarray:
    """The power of AR(1) noise with unit shocks, with a row for each ρ."""
    rho = _RHO[:, None]
    return 1 / (1 + rho**2 - 2 * rho * np.cos(frequencies))


def _log_mean(logs: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The log of the weighted sum of exp(logs) over the last axis."""
    top = logs.max(axis=-1)
    return top + np.log(np.exp(logs - top[..., None]) @ weights + 1e-300)


def _window(sites: int) -> int:
    return min(max(_SIZE_WINDOW, sites // 16), sites)


def _sizes(y: np.ndarray) -> np.ndarray:
    """How the variance of the noise changes along the series, from second differences."""
    squares = np.pad(np.diff(y / (np.abs(y).max() or 1.0), 2) ** 2, 1, "edge") + 1e-100
    sizes = np.maximum(uniform_filter1d(squares, _window(len(y))), 0)
    return sizes / sizes.mean()


def _polynomial(x: np.ndarray, y: np.ndarray, degree: int) -> np.ndarray:
    basis = chebvander((x - x[0]) / (x[-1] - x[0]) * 2 - 1, degree)
    return basis @ np.linalg.lstsq(basis.T @ basis, y @ basis, rcond=None)[0]


def _evened(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """y less a line, and less the jitter that uneven steps in x give a trend, which would pass for noise."""
    ranks = np.arange(float(len(x)))
    if len(x) < _LONG and np.ptp(np.diff(x)) > 1e-3 * np.diff(x).min():
        degree = np.clip(len(x) // 12, 3, 24)
        trend = _polynomial(x, y, degree)
        y = y - trend + _polynomial(ranks, trend, 2 * degree)
    return y - _polynomial(ranks, y, 1)
