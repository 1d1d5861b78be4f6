"""Forecast a day ahead with folds that respect time, beside last week's value and a line."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.linear_model import RidgeCV
from sklearn.metrics import root_mean_squared_error
from sklearn.preprocessing import StandardScaler

import jaxsvm
from jaxsvm import evaluation

DAY, WEEK = 24, 168


def hourly_demand(n_weeks: int) -> pd.DataFrame:
    """Generated: higher in working hours, and when it is hot or cold."""
    generator, hours = np.random.default_rng(0), np.arange(n_weeks * WEEK)
    weather, noise = pd.DataFrame(generator.normal(size=(len(hours), 2))).ewm(DAY).mean().T.values
    daylight, is_weekday = -np.cos(2 * np.pi * hours / DAY), hours % WEEK < 5 * DAY
    temperature = 15 + 4 * daylight + 30 * weather
    demand = 50 + 20 * is_weekday * daylight.clip(0) + 2 * abs(temperature - 15) + 10 * noise
    columns = {"daylight": daylight, "is_weekday": is_weekday, "temperature": temperature}
    return pd.DataFrame(columns).assign(demand=demand + generator.normal(size=len(hours)))


def main(n_weeks: int = 16) -> dict[str, float]:
    table = hourly_demand(n_weeks)
    # Only what is known a day ahead may be a feature. The temperature stands for its forecast.
    table = table.assign(yesterday=table.demand.shift(DAY), last_week=table.demand.shift(WEEK))
    table = table.dropna()
    y, hours = table.pop("demand").to_numpy(), table.index.to_numpy()

    is_late = evaluation.hold_out(len(y), times=hours)
    X = StandardScaler().fit(table[~is_late]).transform(table)
    past = X[~is_late], y[~is_late]
    svr = jaxsvm.TunedSVR("auto", cv=evaluation.TimeFolds()).fit(*past, groups=hours[~is_late])
    forecasts = {
        "last week's value": table.last_week.to_numpy()[is_late],
        "ridge regression": RidgeCV().fit(*past).predict(X[is_late]),
        "TunedSVR": svr.predict(X[is_late]),
    }
    results = {
        name: root_mean_squared_error(y[is_late], found) for name, found in forecasts.items()
    }
    for name, error in results.items():
        print(f"{name}: RMSE {error:.2f}")

    axes = plt.figure(figsize=(8, 3.2), layout="constrained").subplots()
    axes.plot(y[-WEEK:], ".", color="black", markersize=3, label="demand")
    for name in ("ridge regression", "TunedSVR"):
        axes.plot(forecasts[name][-WEEK:], linewidth=1.2, label=name)
    axes.set(xlabel="hour of the last week", ylabel="demand", xticks=range(0, WEEK + 1, DAY))
    axes.figure.legend(frameon=False, ncols=3, loc="outside upper center")
    plt.savefig("time_series.png", dpi=110)
    plt.close()
    return results


if __name__ == "__main__":
    main()
