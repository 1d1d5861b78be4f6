"""`python -m jaxsvm` is the `jaxsvm` command."""

import sys

from jaxsvm.cli import main

sys.exit(main())
