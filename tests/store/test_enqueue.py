import pytest

from backwave.core.enqueues import JobGroup, Options, Origin, WorkflowHead
from backwave.core.instants import DAY, SECOND
from backwave.core.records import Extras, QueueQuota
from backwave.store.rows import UNKNOWN_PARENT, Entry
from tests.store.rig import START, ids

AWKWARD = ["it's", 'a "b" \\ c', "{a,b}", "NULL", "100% ?:x", "é😀", "line\nbreak", "007", " "]


def test_a_batch_gets_ascending_ids_and_each_job_its_own_payload(rig):
    first = JobGroup(Options("job", "q"), Origin(START), ['{"n":1}', '{"n":2}'])
    second = JobGroup(Options("job", "q"), Origin(START), ['{"n":"\\u0000\\n1.10"}'])
    admitted = rig.admit(first, second)
    assert admitted.ids == sorted(set(admitted.ids))
    assert (admitted.verdicts, admitted.earlier_steps) == (None, None)
    stored = [(lease.id, lease.payload) for lease in rig.claim()]
    assert stored == list(zip(admitted.ids, first.payloads + second.payloads, strict=True))


def test_a_new_job_is_pending_with_one_transition(rig):
    job = rig.add(delay=5 * SECOND)
    row = rig.job(job)
    assert (row.state, row.attempt, row.failures) == ("pending", 0, 0)
    assert (row.enqueued_at, row.due_at) == (START, START + 5 * SECOND)
    assert rig.history(job) == [Entry(START, "pending", 0, None, None)]


def test_only_a_job_that_has_extras_is_leased_with_them(rig):
    rig.add()
    options = Options("job", "q", tags=("a", "b"), scheduled_for=7)
    rig.admit(JobGroup(options, Origin(START - 1, '{"user":1}', '{"span":"x"}'), ["{}"]))
    rich, plain = rig.claim()
    assert plain.extras is None
    assert rich.extras == Extras(("a", "b"), '{"user":1}', '{"span":"x"}', 7, None)
    assert rich.enqueued_at == START - 1


def test_awkward_text_stays_text_wherever_it_is_used(rig):
    for text in AWKWARD:
        keys = dict.fromkeys(("idempotency_key", "unique_key", "limit_key", "order_key"), text)
        rig.rule(text, key_limit=1)
        job = rig.add(name=text, queue=text, tags=(text,), **keys)
        assert rig.verdict(name=text, unique_key=text) == job
        rig.settle()
        (lease,) = rig.claim(quotas=[QueueQuota(text, 5)], names={text: 1}, worker=text)
        assert (lease.name, lease.queue, lease.extras.tags) == (text, text, (text,))
        assert rig.bury([lease], worker=text, detail=text, error=text).stale == []
        assert (rig.job(job).error, rig.history(job)[-1].detail) == (text, text)
        assert rig.verdict(name=text, unique_key=text, delay=DAY) is None


def test_an_id_is_not_given_out_again_after_a_purge(rig):
    lease = rig.leased()
    rig.report([lease])
    assert rig.purge() == 1
    assert rig.add() > lease.id


def test_an_unknown_parent_refuses_only_its_own_run(rig):
    parent = rig.add()
    admitted = rig.admit(
        rig.run(2, parents=(parent, parent + 1_000)), rig.run(parents=(parent,)), rig.run()
    )
    assert admitted.verdicts == [UNKNOWN_PARENT, None, None, None]
    assert rig.states(*admitted.ids) == [None, None, "awaiting_parents", "pending"]


def test_a_workflows_steps_name_each_other_by_position(rig):
    steps = rig.run(2), rig.run(parents=(-1, -2))
    a, b, c = rig.admit(*steps, workflow=WorkflowHead("flow", None, DAY)).ids
    assert rig.job(c).parents == (a, b)
    assert [rig.job(step).workflow_id for step in (a, b, c)] == [a, a, a]


@pytest.mark.parametrize("fault", [{"parents": (10**12,)}, {"unique_key": "held"}])
def test_a_workflow_with_a_refused_step_stores_nothing_and_keeps_no_key(rig, fault):
    rig.add(unique_key="held")
    head = WorkflowHead("flow", "once", DAY)
    refused = rig.admit(rig.run(idempotency_key="k"), rig.run(**fault), workflow=head)
    assert refused.verdicts[1] is not None
    assert rig.states(*refused.ids) == [None, None]
    again = rig.admit(rig.run(idempotency_key="k"), workflow=head)
    assert (again.verdicts, again.earlier_steps) == ([None], None)


def test_a_workflow_with_a_used_key_gets_the_first_ones_steps(rig):
    head = WorkflowHead("flow", "once", DAY)
    first, second = (rig.admit(rig.run(2), workflow=head) for _ in range(2))
    assert (first.earlier_steps, second.earlier_steps) == (None, first.ids)
    assert ids(rig.claim()) == first.ids


def test_an_enlisted_job_appears_with_the_commit(rig):
    tx = rig.connect()
    job = rig.add(tx=tx)
    assert rig.claim() == []
    tx.commit()
    assert ids(rig.claim()) == [job]


def test_a_rollback_leaves_nothing_of_an_enlisted_job(rig):
    parent, tx = rig.add(), rig.connect()
    job = rig.add(tx=tx, tags=("t",), parents=(parent,), unique_key="k", order_key="o")
    tx.rollback()
    assert rig.job(job) is None
    tables = ("tags", "edges", "unsettled_edges", "unsettled_orders", "keys")
    assert [rig.count(table) for table in tables] == [0] * 5


def test_a_refusal_leaves_the_callers_transaction_usable(rig):
    holder, tx = rig.add(unique_key="k"), rig.connect()
    refused = rig.admit(rig.run(unique_key="k"), rig.run(parents=(10**12,)), tx=tx)
    assert refused.verdicts == [holder, UNKNOWN_PARENT]
    job = rig.add(tx=tx)
    tx.commit()
    assert ids(rig.claim()) == [holder, job]
