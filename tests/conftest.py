"""What all the project's tests share. `target` and `--backend` come from the suite's plugin."""

import os

# JAX would otherwise take most of a GPU's memory, and leave the other tests none.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
