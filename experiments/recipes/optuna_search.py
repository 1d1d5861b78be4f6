"""Let Optuna choose the preprocessing and descent the rest, beside Optuna choosing everything."""

import time

import numpy as np
import optuna
import sklearn.svm
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.model_selection import cross_val_score, train_test_split
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import MinMaxScaler, Normalizer, StandardScaler

import jaxsvm

SCALERS = {"standard": StandardScaler, "range": MinMaxScaler, "length": Normalizer}
Trial = optuna.Trial | optuna.trial.FrozenTrial


def preprocessing(trial: Trial) -> list[object]:
    """Return the scaler and the PCA that a trial chooses."""
    scaler = SCALERS[trial.suggest_categorical("scaler", list(SCALERS))]()
    components = trial.suggest_categorical("components", [8, 16, 32])
    return [scaler, PCA(components, whiten=trial.suggest_categorical("whiten", [False, True]))]


def with_descent(trial: Trial) -> Pipeline:
    """Return a pipeline that finds its own C and γ."""
    return make_pipeline(*preprocessing(trial), jaxsvm.TunedSVC())


def with_optuna_alone(trial: Trial) -> Pipeline:
    """Return a pipeline whose C and γ the trial chooses too."""
    C = trial.suggest_float("C", 2**-5, 2**15, log=True)
    gamma = trial.suggest_float("gamma", 2**-15, 2**3, log=True)
    return make_pipeline(*preprocessing(trial), sklearn.svm.SVC(C=C, gamma=gamma))


def new_study() -> optuna.Study:
    """Return a seeded search for the highest score."""
    return optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=0))


def main(n_train: int = 900, n_trials: int = 12) -> dict[str, float]:
    """Return the test accuracy of the best pipeline that each search finds in the same time."""
    images, digits = load_digits(return_X_y=True)
    X, X_test, y, y_test = train_test_split(images, digits >= 5, train_size=n_train, random_state=0)
    optuna.logging.set_verbosity(optuna.logging.WARNING)

    def tuner_score(trial: Trial) -> float:
        # The tuner has cross-validated already, so a trial is one call of `fit`.
        tuner = with_descent(trial).fit(X, y)[-1]
        return tuner.best_score_

    def cross_validated_score(trial: Trial) -> float:
        return cross_val_score(with_optuna_alone(trial), X, y).mean()

    ours, theirs = new_study(), new_study()
    start = time.perf_counter()
    ours.optimize(tuner_score, n_trials)
    seconds = time.perf_counter() - start
    theirs.optimize(cross_validated_score, timeout=seconds)

    results = {}
    searches = {"with descent": (ours, with_descent), "Optuna alone": (theirs, with_optuna_alone)}
    for name, (study, pipeline) in searches.items():
        results[name] = pipeline(study.best_trial).fit(X, y).score(X_test, y_test)
        scores = [trial.value or 0 for trial in study.trials]
        print(
            f"{name}: {len(scores)} trials in {seconds:.0f} s, "
            f"median {np.median(scores):.1%}, best {study.best_value:.1%}, "
            f"on test rows {results[name]:.1%}"
        )
    return results


if __name__ == "__main__":
    main()
