"""All the code that needs TensorFlow."""

from tf_serialize._base.optional import require

# Importing TensorFlow runs the hook that imports our ops. That must happen here, before any of
# these modules is half imported.
require("tensorflow", "this part of tf_serialize", "tensorflow")
