"""There are no models, but Django tells an app about `migrate` only if it has this module."""
