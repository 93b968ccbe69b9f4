"""The public functions and classes. They only connect the layers below."""
