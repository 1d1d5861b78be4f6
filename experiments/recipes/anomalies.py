"""Flag digits of a kind that training never saw, beside an isolation forest."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split

import jaxsvm

FALSE_ALARMS = 0.1


def draw(scores: dict[str, tuple[np.ndarray, np.ndarray]]) -> None:
    """Save a histogram of each detector's scores, for the usual and the unusual digits."""
    figure, panels = plt.subplots(1, 3, figsize=(9, 2.9), sharey=True, layout="constrained")
    for axes, (name, both) in zip(panels, scores.items(), strict=True):
        shares = [np.full(len(part), 1 / len(part)) for part in both]
        axes.hist(both, 20, weights=shares, label=["digits 0 to 4", "digits 5 to 9"])
        axes.axvline(0, color="black", linewidth=0.8)
        axes.set(title=name, xlabel="score; flagged below 0")
    panels[0].set_ylabel("share of the new rows")
    panels[0].legend(frameon=False, loc="upper left")
    figure.savefig("anomalies.png", dpi=110)
    plt.close()


def main(n_train: int = 600) -> dict[str, tuple[float, float, float]]:
    """Return each detector's AUC, the share of unusual rows that it finds, and its false alarms."""
    images, digits = load_digits(return_X_y=True)
    X, X_usual = train_test_split(images[digits < 5], train_size=n_train, random_state=0)
    X_unusual = images[digits >= 5]
    is_usual = np.repeat([True, False], [len(X_usual), len(X_unusual)])
    detectors = {
        "IsolationForest": IsolationForest(contamination=FALSE_ALARMS, random_state=0),
        "OneClassSVM": jaxsvm.OneClassSVM(nu=FALSE_ALARMS),
        "TunedOneClassSVM": jaxsvm.TunedOneClassSVM(nu=FALSE_ALARMS),
    }

    results, scores = {}, {}
    for name, detector in detectors.items():
        detector.fit(X)
        usual, unusual = detector.decision_function(X_usual), detector.decision_function(X_unusual)
        auc = roc_auc_score(is_usual, np.concatenate([usual, unusual]))
        # A detector flags the rows whose score is negative.
        found, false_alarms = float(np.mean(unusual < 0)), float(np.mean(usual < 0))
        print(f"{name}: AUC {auc:.3f}, finds {found:.0%}, false alarms {false_alarms:.0%}")
        results[name] = auc, found, false_alarms
        scores[name] = usual, unusual
    draw(scores)
    return results


if __name__ == "__main__":
    main()
