"""All the code that needs TensorFlow."""

# Importing TensorFlow runs the hook that imports our ops. That must happen here, before any of
# these modules is half imported.
import tensorflow  # noqa: F401
