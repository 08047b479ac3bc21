"""Types of command-line options."""

import argparse
import math


def positive(text: str) -> float:
    """A finite number above zero."""
    if not 0 < (value := float(text)) < math.inf:
        raise argparse.ArgumentTypeError("must be a number above zero")
    return value
