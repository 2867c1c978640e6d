"""Idempotency-Key."""

from functools import partial

from tests.records.lender import APPROVED, DECLINED, at_once, ids, new_name, ok, problem


def test_a_repeat_gets_the_first_answer_on_any_replica_and_after_a_promotion(lender):
    name = new_name()
    lender.admin.add(name)
    first = lender.admin.ask(name, [DECLINED, APPROVED], once=name)
    reordered = dict(reversed(DECLINED.items()))
    assert lender.far.ask(name, [reordered, APPROVED], once=name).content == first.content
    lender.admin.add(name)
    assert lender.far.ask(name, [DECLINED, APPROVED], once=name).content == first.content
    assert lender.admin.found(model=name) == ids(ok(first)["results"])


def test_repeats_at_once_on_two_replicas_store_one_call(lender):
    name = new_name()
    lender.admin.add(name)
    callers = [lender.admin, lender.far] * 4
    answers = at_once(*(partial(caller.retain, name, [DECLINED, APPROVED], once=name) for caller in callers))
    assert answers == [answers[0]] * len(callers)
    assert lender.admin.found(model=name) == ids(answers[0])


def test_the_header_belongs_to_one_call_of_one_key_holder(lender):
    admin = lender.admin
    name = new_name()
    admin.add(name)
    assert admin.ask(name, [{"x1": "high"}], once=name).status_code == 422  # A call that fails does not use it up.
    first = admin.retain(name, once=name)
    others = [
        admin.ask(name, [APPROVED], once=name),
        admin.ask(name, references=["another"], once=name),
        admin.ask(name, task="predictions", once=name),
        admin.ask(admin.add(), once=name),
    ]
    assert set(map(problem, others)) == {(422, "idempotency_conflict")}
    assert ids(admin.retain(name, [APPROVED], once=name, retain=False)) == [None]
    second = lender.key("auditor").retain(name, once=name)
    assert admin.found(model=name) == ids(first + second)


def test_a_repeat_does_not_bring_back_an_erased_result(lender):
    admin = lender.admin
    name = new_name()
    admin.add(name)
    call = partial(admin.retain, name, [DECLINED, APPROVED], references=["erased", "kept"], once=name)
    erased, kept = call()
    ok(admin.erase(erased["retained_id"]))
    admin.add(name)
    assert call() == [erased, kept]
    assert admin.found(model=name) == ids([kept])
    assert admin.read(erased["retained_id"]).status_code == admin.read(erased["id"]).status_code == 404
