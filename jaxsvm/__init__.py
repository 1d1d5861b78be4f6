"""Fast, exact and differentiable support vector machines on JAX.

`__init__.pyi` lists the names. They are imported when first used, so that the functional core never
waits for scikit-learn, nor the command line's help for JAX.
"""

import lazy_loader

__version__ = "0.1.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
