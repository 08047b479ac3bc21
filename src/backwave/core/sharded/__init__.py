"""The worker of an app with shards: a machine for each, and the sharing of slots between them."""
