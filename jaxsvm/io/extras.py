"""Name the extra that installs an optional package, when a format needs one that is absent."""

import importlib.util


def require(package: str, purpose: str, extra: str) -> None:
    """Raise an ImportError unless `package`, which `purpose` needs, is installed."""
    if importlib.util.find_spec(package) is None:
        raise ImportError(f"{purpose} needs the {package} package: pip install 'jaxsvm[{extra}]'")
