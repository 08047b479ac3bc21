"""Run jobs through kills, freezes, crashes and a failover, and audit what became of each."""

import argparse
import random
import shutil
import sys
import tempfile
from pathlib import Path

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from chaos import shards
from chaos.ledger import Fate, Sight, audit
from chaos.run import Outcome, Settings, run

_OUTAGE = 15
_KEPT_PACE = 0.9


def _count(text: str) -> int:
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError("give a number from 1 up")
    return number


def _settings() -> tuple[Settings, str | None]:
    parser = argparse.ArgumentParser(prog="python -m chaos", description=__doc__)
    add = parser.add_argument
    add("--jobs", type=_count, default=100_000, help="commit at least so many (100000)")
    add("--seed", type=int, default=random.randrange(10**6), help="the order of the faults")
    add("--workers", type=_count, default=Settings.workers, help="processes (%(default)s)")
    add("--producers", type=_count, default=Settings.producers, help="processes (%(default)s)")
    add("--calm", type=_count, default=Settings.calm, help="seconds between faults (%(default)s)")
    add("--only", choices=("database", "shards"), help="one of the two runs, and not both")
    given = vars(parser.parse_args())
    only = given.pop("only")
    return Settings(**given), only


def _figures(outcome: Outcome) -> dict[str, int]:
    evidence = outcome.evidence
    committed = len(evidence.committed)
    duplicates = evidence.saw(Sight.DUPLICATE) & evidence.committed_batches
    doubted = [batch for batch, (fate, _) in evidence.batches.items() if fate is Fate.COMMITTING]
    return {
        "seconds": round(outcome.seconds),
        "jobs committed": committed,
        "jobs rolled back": sum(size for _, size in evidence.batches.values()) - committed,
        "jobs that ran": len(evidence.runs),
        "jobs that ran more than once": sum(times > 1 for times in evidence.runs.values()),
        "effects through complete_in": evidence.effects.total(),
        "duplicates in a transaction": len(duplicates),
        "of which a run came too early": len(duplicates & evidence.saw(Sight.NO_ROW)),
        "debounces in a transaction": len(evidence.saw(Sight.DEBOUNCED)),
        "durable jobs": len(evidence.steps),
        "commits with no reply": len(doubted),
        "of which had landed": len(evidence.rows.intersection(doubted)),
        **{f"fault: {name.replace('_', ' ')}": n for name, n in sorted(outcome.faults.items())},
    }


def _one_database(settings: Settings, folder: Path) -> list[str]:
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Committed", total=settings.jobs)
        outcome = run(settings, folder, lambda done: bar.update(task, completed=done))
    for name, figure in _figures(outcome).items():
        print(f"{name:<32}{figure:>10,}")
    return outcome.mishaps + audit(outcome.evidence)


def _several_servers(folder: Path) -> list[str]:
    print(f"Three shards on three servers. That of shard {shards.CRASHED} crashes for {_OUTAGE} s.")
    folder.mkdir()
    outcome = shards.run(folder, _OUTAGE)
    findings = outcome.mishaps + shards.audit(outcome.shards)
    for name, shard in outcome.shards.items():
        calm, outage = (outcome.pace(name, each) for each in (outcome.calm, outcome.outage))
        print(
            f"shard {name}: {len(shard.orders):,} jobs, {calm:.0f} a second before the crash and "
            f"{outage:.0f} during it, longest gap {outcome.longest_gap(name):.2f} s"
        )
        if name != shards.CRASHED and outage < _KEPT_PACE * calm:
            findings.append(f"shard {name} lost its pace during the outage")
    return findings


def main() -> int:
    (settings, only), folder = _settings(), Path(tempfile.mkdtemp(prefix="backwave-chaos-"))
    print(f"Seed {settings.seed}. The ledger and the logs are in {folder} until the audit passes.")
    findings = [] if only == "shards" else _one_database(settings, folder)
    findings += [] if only == "database" else _several_servers(folder / "shards")
    if findings:
        print("FAILED:", *findings, sep="\n- ")
        return 1
    print("Every committed job ran, no other did, each effect happened once, each commit was seen.")
    if only != "shards":
        print(
            "No stored checkpoint ran again, no signal or wake-up was lost, no child was doubled."
        )
    shutil.rmtree(folder)
    return 0


if __name__ == "__main__":
    sys.exit(main())
