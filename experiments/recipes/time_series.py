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
    """Generate a demand that is higher in working hours, and when it is hot or cold."""
    generator, hours = np.random.default_rng(0), np.arange(n_weeks * WEEK)
    # Moving averages of random numbers make two series that wander over days.
    wandering = pd.DataFrame(generator.normal(size=(len(hours), 2))).ewm(DAY).mean()
    weather, noise = wandering.to_numpy().T
    daylight = -np.cos(2 * np.pi * hours / DAY)
    is_weekday = hours % WEEK < 5 * DAY
    temperature = 15 + 4 * daylight + 30 * weather
    demand = 50 + 20 * is_weekday * daylight.clip(0) + 2 * abs(temperature - 15) + 10 * noise
    columns = {"daylight": daylight, "is_weekday": is_weekday, "temperature": temperature}
    return pd.DataFrame(columns).assign(demand=demand + generator.normal(size=len(hours)))


def draw(demand: np.ndarray, forecasts: dict[str, np.ndarray]) -> None:
    """Save a picture of the last week's demand and of the two models' forecasts."""
    axes = plt.figure(figsize=(8, 3.2), layout="constrained").subplots()
    axes.plot(demand[-WEEK:], ".", color="black", markersize=3, label="demand")
    for name in ("ridge regression", "TunedSVR"):
        axes.plot(forecasts[name][-WEEK:], linewidth=1.2, label=name)
    axes.set(xlabel="hour of the last week", ylabel="demand", xticks=range(0, WEEK + 1, DAY))
    axes.figure.legend(frameon=False, ncols=3, loc="outside upper center")
    plt.savefig("time_series.png", dpi=110)
    plt.close()


def main(n_weeks: int = 16) -> dict[str, float]:
    """Return each forecast's RMSE on the latest quarter of the hours."""
    table = hourly_demand(n_weeks)
    # Only what is known a day ahead may be a feature. The temperature stands for its forecast.
    table = table.assign(yesterday=table.demand.shift(DAY), last_week=table.demand.shift(WEEK))
    table = table.dropna()
    y, hours = table.pop("demand").to_numpy(), table.index.to_numpy()

    is_late = evaluation.hold_out(len(y), times=hours)
    X = StandardScaler().fit(table[~is_late]).transform(table)
    X_past, y_past = X[~is_late], y[~is_late]
    # `TimeFolds` takes each row's time from `groups`.
    svr = jaxsvm.TunedSVR("auto", cv=evaluation.TimeFolds())
    svr.fit(X_past, y_past, groups=hours[~is_late])
    forecasts = {
        "last week's value": table.last_week.to_numpy()[is_late],
        "ridge regression": RidgeCV().fit(X_past, y_past).predict(X[is_late]),
        "TunedSVR": svr.predict(X[is_late]),
    }

    results = {}
    for name, forecast in forecasts.items():
        results[name] = root_mean_squared_error(y[is_late], forecast)
        print(f"{name}: RMSE {results[name]:.2f}")
    draw(y, forecasts)
    return results


if __name__ == "__main__":
    main()
