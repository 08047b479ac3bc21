"""Run seeds of the deterministic simulator. The exit status is 1 if any of them fails."""

import argparse
import sys
import time
import traceback
from collections import Counter
from contextlib import ExitStack

from simulation.comparing import INCOMPARABLE, digest, simulate_both
from simulation.run import SeedFailed, simulate
from simulation.scenario import Feature
from support.postgres import NO_DURABILITY, scratch_database, server


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above zero")
    return int(text)


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m simulation", description=__doc__)
    parser.add_argument("--seed", type=_positive, default=1, help="the first seed (default: 1)")
    parser.add_argument("--seeds", type=_positive, default=1, help="how many to run (default: 1)")
    parser.add_argument(
        "--store",
        choices=("sqlite", "postgres", "both"),
        default="sqlite",
        help="'both' also compares the job histories; PostgreSQL is a throwaway server",
    )
    parser.add_argument("--trace", action="store_true", help="print every call and transition")
    parser.add_argument("--comparable", action="store_true", help="run a seed as 'both' does")
    parser.add_argument("--fail-fast", action="store_true", help="stop at the first failure")
    options = parser.parse_args()
    if options.trace and options.store == "both":
        parser.error("--trace shows one store: choose sqlite or postgres")
    return options


def main() -> int:
    options = _options()
    seen: Counter[str] = Counter()
    without = INCOMPARABLE if options.comparable else Feature.NONE
    failed, started = [], time.process_time()
    with ExitStack() as stack:
        dsn = None
        if options.store != "sqlite":
            dsn = stack.enter_context(scratch_database(stack.enter_context(server(NO_DURABILITY))))
        for done, seed in enumerate(range(options.seed, options.seed + options.seeds), 1):
            try:
                if options.store == "both":
                    result = simulate_both(seed, dsn)
                else:
                    result = simulate(seed, dsn, print if options.trace else None, without)
            except SeedFailed as failure:
                failed.append(seed)
                print(traceback.format_exc() if options.trace else failure, flush=True)
                if options.fail_fast:
                    return 1
                continue
            seen += result.seen + Counter(jobs=len(result.histories))
            if options.seeds == 1:
                print(f"The job histories have the digest {digest(result)}.")
            elif done % 500 == 0:
                print(f"{done:,} seeds run, {len(failed)} failed.", file=sys.stderr)
    for event, count in sorted(seen.items()):
        print(f"{count:12,}  {event}")
    cpu = time.process_time() - started
    print(
        f"{options.seeds - len(failed):,} of {options.seeds:,} seeds passed ({cpu:.1f} s of CPU)."
    )
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
