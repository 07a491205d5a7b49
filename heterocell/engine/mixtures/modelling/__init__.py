"""From a request and its rows to a model with a likelihood."""
