"""Public data sets, each with a model's form and the best log-likelihood known for it, with no prior."""

import numpy as np
import pandas as pd
import xarray as xr

import bigmix as bm

PENGUIN_SIZES = ["bill_length_mm", "bill_depth_mm", "flipper_length_mm", "body_mass_g"]
MIXTURE_CASES = {
    "faithful_full": ("faithful.csv", 2, {}, -1130.263960),
    "faithful_tied": ("faithful.csv", 2, {"covariance_type": "tied"}, -1140.186759),
    "faithful_diag": ("faithful.csv", 2, {"covariance_type": "diag"}, -1147.806353),
    "faithful_spherical": ("faithful.csv", 2, {"covariance_type": "spherical"}, -1709.529282),
    "faithful_tied3": ("faithful.csv", 3, {"covariance_type": "tied"}, -1126.315928),
    "faithful_spherical3": ("faithful.csv", 3, {"covariance_type": "spherical"}, -1637.4344),
    "faithful_diag3": ("faithful.csv", 3, {"covariance_type": "diag"}, -1127.0075),
    "faithful_full3": ("faithful.csv", 3, {}, -1114.4399),
    "penguins_spherical": ("penguins.csv", 3, {"variables": PENGUIN_SIZES, "covariance_type": "spherical"}, -9099.9339),
    "penguins_diag": ("penguins.csv", 3, {"variables": PENGUIN_SIZES, "covariance_type": "diag"}, -5344.0237),
    "penguins_tied": ("penguins.csv", 3, {"variables": PENGUIN_SIZES, "covariance_type": "tied"}, -5190.1464),
    "penguins": ("penguins.csv", 3, {"variables": PENGUIN_SIZES}, -5150.688084),
    "airquality": ("airquality.csv", 1, {"variables": ["Ozone", "Solar.R", "Wind", "Temp"]}, -2326.697383),
    "oisst": ("oisst_reduced.nc", 3, {"variables": ["sst", "anom"]}, -47494.003),
}
HMM_CASES = {
    "earthquakes2": ("earthquakes.csv", 2, {"variables": "count", "family": "poisson"}, -341.878701),
    "earthquakes3": ("earthquakes.csv", 3, {"variables": "count", "family": "poisson"}, -328.527483),
    "speed": ("speed.csv", 2, {"variables": "rt"}, -88.730584),
    "speed_by_series": ("speed.csv", 2, {"variables": "rt", "sequence": "series"}, -84.341714),
    "nile": ("nile.csv", 2, {"variables": "value"}, -629.804456),
    "geyser2": ("geyser.csv", 2, {"variables": "waiting"}, -1092.399468),
    "geyser3": ("geyser.csv", 3, {"variables": "waiting"}, -1050.326250),
    "lambda": ("lambda_phage.fa", 2, {"family": "categorical"}, -66678.071275),
    "sst": ("sst_ndjfm_anom.nc", 2, {"variables": "sst"}, -17284.436),
}


def read(path):
    if path.suffix == ".csv":
        return xr.Dataset({name: ("row", column.to_numpy()) for name, column in pd.read_csv(path).items()})
    if path.suffix == ".fa":
        return xr.DataArray(np.array(list("".join(path.read_text().splitlines()[1:]))), dims="time")
    return xr.load_dataset(path)


def hmm_case(folder, name):
    file, *rest = HMM_CASES[name]
    return read(folder / file), *rest


_SPEED = {"family": {"rt": "gaussian", "corr": "categorical"}, "sequence": "series", "transition_covariates": "Pacc"}
# The best of many starts of direct numerical maximisation.
FURTHER_CASES = {
    "earthquakes, stationary": (
        "earthquakes.csv",
        bm.fit_hmm,
        2,
        {"family": "poisson", "variables": "count", "initial": "stationary"},
        -342.318267,
    ),
    "earthquakes, negative binomial": (
        "earthquakes.csv",
        bm.fit_mixture,
        1,
        {"family": {"count": "negative_binomial"}},
        -357.649958,
    ),
    "faithful, t": (
        "faithful.csv",
        bm.fit_mixture,
        2,
        {"family": "student_t", "variables": ["eruptions", "waiting"]},
        -1129.938674,
    ),
    "elk": (
        "elk_steps.csv",
        bm.fit_hmm,
        2,
        {"family": {"step": "gamma", "angle": "von_mises"}, "sequence": "ID"},
        -1892.974448,
    ),
    "penguins, labelled": ("penguins.csv", bm.fit_mixture, 3, {"labels": "species"}, -5151.049397),
    "speed": ("speed.csv", bm.fit_hmm, 2, _SPEED, -247.891514),
    "speed, shifted": ("speed.csv", bm.fit_hmm, 2, _SPEED, -248.972202),
    "fedfunds": (
        "fedfunds.csv",
        bm.fit_hmm,
        2,
        {"variables": "fedfunds", "lags": 1, "initial": "stationary"},
        -226.393808,
    ),
    "earthquakes, by year": (
        "earthquakes.csv",
        bm.fit_hmm,
        2,
        {"family": "poisson", "covariates": "year"},
        -331.117483,
    ),
}


def further_fit(folder, name, seed=0, prior=None):
    """The fit, and its data."""
    file, fit, size, keywords, _ = FURTHER_CASES[name]
    table = pd.read_csv(folder / file)
    if file == "penguins.csv":
        table = table.filter(regex="species|_mm|_g").dropna().reset_index(drop=True)
        table.loc[table.index % 5 > 0, "species"] = None
    if name == "speed, shifted":
        table["Pacc"] = table.groupby("series")["Pacc"].shift().fillna(table["Pacc"])
    return fit(table, size, seed=seed, prior=prior, **keywords), table
