"""Flag digits of a kind that training never saw, beside an isolation forest."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split

import jaxsvm

FALSE_ALARMS = 0.1


def main(n_train: int = 600) -> dict[str, tuple[float, float, float]]:
    images, digits = load_digits(return_X_y=True)
    X, usual = train_test_split(images[digits < 5], train_size=n_train, random_state=0)
    unusual = images[digits >= 5]
    detectors = {
        "IsolationForest": IsolationForest(contamination=FALSE_ALARMS, random_state=0),
        "OneClassSVM": jaxsvm.OneClassSVM(nu=FALSE_ALARMS),
        "TunedOneClassSVM": jaxsvm.TunedOneClassSVM(nu=FALSE_ALARMS),
    }
    results = {}
    figure, panels = plt.subplots(1, 3, figsize=(9, 2.9), sharey=True, layout="constrained")
    for axes, (name, detector) in zip(panels, detectors.items(), strict=True):
        scores = [detector.fit(X).decision_function(usual), detector.decision_function(unusual)]
        auc = roc_auc_score(np.repeat([1, 0], list(map(len, scores))), np.concatenate(scores))
        false_alarms, found = (float(np.mean(part < 0)) for part in scores)
        print(f"{name}: AUC {auc:.3f}, finds {found:.0%}, false alarms {false_alarms:.0%}")
        results[name] = auc, found, false_alarms

        shares = [np.full(len(part), 1 / len(part)) for part in scores]
        axes.hist(scores, 20, weights=shares, label=["digits 0 to 4", "digits 5 to 9"])
        axes.axvline(0, color="black", linewidth=0.8)
        axes.set(title=name, xlabel="score; flagged below 0")

    panels[0].set_ylabel("share of the new rows")
    panels[0].legend(frameon=False, loc="upper left")
    figure.savefig("anomalies.png", dpi=110)
    plt.close()
    return results


if __name__ == "__main__":
    main()
