import numpy as np
import pandas as pd
import pytest

from jaxsvm.cli import main
from tests.problems import classes, curve


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, (X, y) in {"train": classes(3), "test": classes(3, seed=1), "curve": curve()}.items():
        labels = y if name == "curve" else np.array(["=a", "b b", "$c$"])[y]
        pd.DataFrame(X, columns=["_u", "$v$", "w"]).assign(y=labels).to_csv(
            f"{name}.csv", index=False
        )

    def run(command):
        try:
            status = main(command.split() if isinstance(command, str) else command)
        except SystemExit as exit:
            status = exit.code
        return status, *capsys.readouterr()

    return run
