"""Seasonal profiles: the mean detrended cycle, with each harmonic shrunk by its own noise."""

import numpy as np
from scipy.ndimage import uniform_filter1d
from scipy.signal import correlate, detrend
from scipy.special import fdtrc

from fastelm.kernels.runtime.buffers import Floats, Integers

CALENDAR_PERIODS = (4, 5, 7, 12, 24, 48, 52, 96, 168, 365)
SIGNIFICANCE_LEVEL = 0.003
MAX_CHECKED_CYCLES = 8  # among so few, one level shift can pass the F-test
MIN_HALF_LIFE_CYCLES, MIN_HALF_LIFE_STEPS = 6, 60
SMOOTH_HARMONIC_COUNT = 12  # higher harmonics are many, so each needs stronger evidence


def compute_autocovariance(values: Floats, max_lag: int) -> Floats:
    """Return the biased sample autocovariance at lags 0 to `max_lag`."""
    centered = values - values.mean()
    products = correlate(centered, centered, method="fft")[len(values) - 1 :]
    return products[: max_lag + 1] / len(values)


def estimate_profile(values: Floats, period: int) -> Floats | None:
    """Estimate the seasonal effect at each time index modulo `period`; None if insignificant.

    Recent cycles have more weight. The variation between consecutive cycles gives the noise of
    each harmonic, for an F-test and for a Wiener gain.
    """
    cycle_count, start = divmod(len(values), period)
    cycles = values[start:].reshape(cycle_count, period)
    ramp = (np.arange(period) - (period - 1) / 2) / period
    spectra = np.fft.rfft(cycles - np.outer(np.gradient(cycles.mean(axis=1)), ramp))[:, 1:]

    noise = np.mean(np.abs(np.diff(spectra, axis=0)) ** 2, axis=0) / 2
    noise = np.maximum(noise, uniform_filter1d(noise, 3)) + 1e-20 * values.var()
    ratios = cycle_count * np.abs(spectra.mean(axis=0)) ** 2 / noise
    degrees = 3 * (cycle_count - 1)
    overall_p = fdtrc(2 * len(ratios), degrees * len(ratios), ratios.mean())
    if min(overall_p, 3 * fdtrc(2, degrees, ratios[:3].max())) > SIGNIFICANCE_LEVEL:
        return None

    half_life = max(MIN_HALF_LIFE_CYCLES, MIN_HALF_LIFE_STEPS / period)
    weights = 0.5 ** (np.arange(cycle_count)[::-1] / half_life)
    weights /= weights.sum()
    harmonics, variances = weights @ spectra, weights @ weights * noise
    variances[SMOOTH_HARMONIC_COUNT:] *= 4
    gains = 1 - variances / np.maximum(np.abs(harmonics) ** 2, variances)
    profile = np.fft.irfft(np.append(0, gains * harmonics), period)
    if cycle_count <= MAX_CHECKED_CYCLES and not improves_most_cycles(profile, cycles):
        return None
    return np.roll(profile, start)


def improves_most_cycles(profile: Floats, cycles: Floats) -> bool:
    """Return whether subtracting `profile` lowers the detrended variance of most `cycles`."""
    before, after = (detrend(rows).var(axis=1) for rows in (cycles, cycles - profile))
    return bool(np.mean(after < before) > 0.5)


def find_autocorrelation_peak(values: Floats) -> int:
    """Return the lag of the highest autocorrelation of the increments, after the first trough."""
    covariances = compute_autocovariance(np.diff(values), len(values) // 3)
    is_after_trough = np.minimum.accumulate(covariances) < 0
    return int(np.argmax(covariances * is_after_trough))


def estimate_profiles(values: Floats) -> list[Floats]:
    """Estimate a profile for each significant period, shortest first. The profiles add up."""
    if not np.ptp(values):
        return []
    periods = sorted({*CALENDAR_PERIODS, find_autocorrelation_peak(values)})
    profiles: list[Floats] = []
    for period in periods:
        if 2 <= period <= len(values) // 2:
            remainder = values - sum_profiles(profiles, np.arange(len(values)))
            if remainder.var() > 1e-20 * values.var():
                profile = estimate_profile(remainder, period)
                profiles += [] if profile is None else [profile]
    return profiles


def sum_profiles(profiles: list[Floats], times: Integers) -> Floats:
    """Return the seasonal effect at each of the time indices `times`."""
    return sum((profile[times % len(profile)] for profile in profiles), np.zeros(times.shape))


def select_main_period(values: Floats, profiles: list[Floats]) -> int:
    """Return the shortest period whose seasonal-naive error is near the lowest; 1 without any."""
    periods = [len(profile) for profile in profiles]
    errors = {k: np.std(values[k:] - values[:-k]) for k in periods}
    return next((k for k in periods if errors[k] <= 1.25 * min(errors.values())), 1)
