"""`slicewise.enable` and `slicewise.jit`. Importing this package imports JAX.

JAX traces, transforms, lowers and dispatches as it always does. `routing` steps in where JAX would
compile, and gives XLA a module in which slicewise's code is one custom call.
"""

from slicewise.extras import require

require("jax", "jax")
