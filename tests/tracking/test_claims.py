import contextlib
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from mlflow_export.tracking import claims, claims_ledger
from mlflow_export.tracking.claims import ClaimedError, claimed, is_claimed
from mlflow_export.tracking.store import Store
from tests.support.stores import wait_for

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("store")]


def claim(identity="m-1", on_loss=lambda: None):
    return claimed(Store(), identity, on_loss)


def race(runners, run):
    start = threading.Barrier(runners, timeout=120)
    with ThreadPoolExecutor(runners) as pool:
        return list(pool.map(lambda _: (start.wait(), run())[1], range(runners)))


def test_of_several_racers_exactly_one_wins():
    def try_to_claim():
        with contextlib.suppress(ClaimedError):
            return held.enter_context(claim())

    for _ in range(10):
        with contextlib.ExitStack() as held:
            assert sum(won is not None for won in race(4, try_to_claim)) == 1


def test_watchers_that_start_together_agree_on_one_ledger(store):
    race(2, lambda: claims_ledger.open_ledger(Store()))
    assert sum("claims" in experiment.name for experiment in store.search_experiments()) == 1


def test_a_deleted_ledger_is_replaced(store):
    with claim():
        pass
    store.delete_experiment(store.get_experiment_by_name("mlflow-export-claims").experiment_id)
    with claim(), claim("m-2"), pytest.raises(ClaimedError), claim():
        pass


def test_a_silent_holder_elsewhere_loses_the_claim_when_its_lease_ends(monkeypatch):
    monkeypatch.setattr(claims, "this_place", lambda: None)
    with claim() as silent:
        with pytest.raises(ClaimedError), claim():
            pass
        silent._write(claims.time.time() - claims.LEASE_SECONDS)
        with claim():
            with pytest.raises(ClaimedError):
                silent.renew()
            silent.release()
            assert is_claimed(Store(), silent.subject)
    assert not is_claimed(Store(), silent.subject)


def test_a_holder_renews_its_lease_and_learns_when_it_is_overtaken(monkeypatch):
    monkeypatch.setattr(claims, "RENEW_SECONDS", 0.1)
    lost = threading.Event()
    with claim(on_loss=lost.set) as held:

        def renewed():
            (page,) = claims_ledger.pages_for(Store(), held.subject).runs
            return page.data.tags.get(f"{held.subject}_1")

        first = wait_for(renewed, "a renewal")
        wait_for(lambda: renewed() > first, "another")
        monkeypatch.setattr(claims, "LEASE_SECONDS", 0)
        with claim():
            assert lost.wait(120)


@pytest.fixture
def two_ledgers(monkeypatch):
    """Claims go to the ledgers in turn, as those of two users would."""
    for name in ("mlflow-export-claims", "mlflow-export-claims-2"):
        claims_ledger.add_ledger(Store(), name)
    turns = itertools.cycle((0, 1))
    choice = property(lambda pages: [pages.runs[next(turns)]])
    monkeypatch.setattr(claims_ledger.Pages, "with_room", choice)


def test_of_racers_in_two_ledgers_at_most_one_wins_and_it_keeps_its_claim(two_ledgers):
    def try_to_claim():
        with contextlib.suppress(ClaimedError):
            return held.enter_context(claim())

    for _ in range(6):
        with contextlib.ExitStack() as held:
            (winner,) = [won for won in race(2, try_to_claim) if won] or [try_to_claim()]
            winner.renew()


def test_a_silent_holder_learns_of_a_finished_takeover_in_another_ledger(two_ledgers):
    with claim() as silent:
        silent._write(claims.time.time() - claims.LEASE_SECONDS)
        with claim():
            pass
        with pytest.raises(ClaimedError):
            silent.renew()
