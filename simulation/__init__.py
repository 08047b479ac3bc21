"""A deterministic simulator: the real workers and stores, on a virtual clock, driven by a seed."""
