"""Settings for Hypothesis, under which a test tries the same examples in every run."""

import importlib
import pkgutil

from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

from backwave import core, store


def use_fixed_examples() -> None:
    """Call it before any `@settings`, which takes its defaults from the loaded profile."""
    settings.register_profile(
        "quick",
        derandomize=True,
        database=None,
        deadline=None,
        max_examples=60,
        suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
    )
    settings.load_profile("quick")

    # Hypothesis also draws on the constants of the modules that earlier tests happened to import.
    files = {
        importlib.import_module(module.name).__file__
        for package in (core, store)
        for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}.")
    }
    assert hasattr(providers, "is_local_module_file")
    providers.is_local_module_file = files.__contains__
