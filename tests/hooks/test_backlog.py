import time

from mlflow_export.hooks.backlog import Backlog, Ticket

A, B, C = (("model", number, 0) for number in "123")


def test_the_lowest_rank_that_is_ready_goes_first():
    backlog = Backlog()
    for ticket in (Ticket(A, (0,), time.monotonic() + 1000), Ticket(B, (2,)), Ticket(C, (1,))):
        backlog.add(ticket)
    assert [backlog.take().subject for _ in range(2)] == [C, B]


def test_a_version_waits_once_and_is_never_in_two_hands():
    backlog = Backlog()
    backlog.add(Ticket(A, (0,)))
    first = backlog.take()
    for ticket in (Ticket(A, (0,)), Ticket(A, (5,)), Ticket(B, (1,))):
        backlog.add(ticket)
    second = backlog.take()
    backlog.finish(first, None)
    third = backlog.take()
    assert (second.subject, third) == (B, Ticket(A, (0,)))
    assert backlog.counts() == {"waiting": 0, "running": 2}


def test_closing_drops_what_waits_but_not_what_runs():
    backlog = Backlog()
    backlog.add(Ticket(A, (0,)))
    backlog.add(Ticket(B, (1,)))
    ticket = backlog.take()
    backlog.close()
    assert backlog.take() is None and not backlog.wait_until_done(0)
    backlog.finish(ticket, None)
    assert backlog.wait_until_done(0)
