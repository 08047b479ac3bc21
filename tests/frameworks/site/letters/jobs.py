"""No module imports this one, and it imports no app."""

from backwave import Jobs

jobs = Jobs()


@jobs.job("greet")
def greet(name: str) -> str:
    return f"Hello, {name}"
