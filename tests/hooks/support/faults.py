"""A fault run: two watchers are killed at every step, while champions come, go and are refused.

Each watcher has a proxy, which kills it at chosen requests and has the judge look after each write.
"""

import collections
import contextlib
import functools
import itertools
import json
import math
import random
import threading
import time
import warnings

import requests

import mlflow_export
from mlflow_export.hooks.signing import signed_headers
from tests.hooks.support import phases, registry
from tests.hooks.support.judge import BY_ALIAS, BY_STAGE, Judge
from tests.hooks.support.servers import SECRET, Proxy
from tests.hooks.support.watchers import WatcherProcess
from tests.support.stores import free_port

BEFORE, AFTER = "before the write", "after it, before the answer"

_ERROR_RATE = 0.06
_REGISTRATION_ERROR_RATE = 0.4
_REPEATED = "to a registration that was sent twice"
_EVENTS_A_MODEL = 6
_SECONDS_TO_REST = 900
_ON_ADDRESS = (phases.REGISTER, phases.ALIAS, phases.STAGE, phases.TWIN)
_BOTH = (BY_ALIAS, BY_STAGE)


class _Seat:
    """A watcher's place. When it is killed, the next takes the place."""

    def __init__(self):
        self.proxy = self.watcher = self.port = None
        self.is_dead, self.converting_since = True, None


class FaultRun:
    def __init__(self, server, folder, seed, inline, report=lambda text: None):
        self.counts, self.kills = collections.Counter(), collections.Counter()
        self._server, self._client, self._inline = server, server.client, inline
        self._random, self._report = random.Random(seed), report
        self._prefix = f"faults{seed}"
        # The pattern matches the addresses too, which the watchers must skip.
        rule = {"model": f"{self._prefix}-*", "register": "{name}-{label}"}
        self._rules = registry.write_rules(
            folder,
            rule | {"when": registry.CHAMPION},
            rule | {"when": registry.PRODUCTION, "set": {"onnx.variant": "b"}},
        )
        self._judge = Judge(self._client, self.counts)
        self._seats = [_Seat(), _Seat()]
        self._factors, self._exported = itertools.count(2), collections.defaultdict(list)
        self._armed, self._kills_left, self._findings = set(), 0, []
        self._lock, self._judging = threading.RLock(), threading.RLock()
        self._restart_at_upload, self._is_up = False, threading.Event()
        self._seconds_to_convert, self._has_news = 1.0, threading.Event()

    def run(self, kills, restarts, seconds=math.inf, first_ways=_BOTH):
        """Go on past the opening events until `kills` watchers are dead, or the time is up."""
        self._kills_left, deadline = kills, time.monotonic() + seconds
        self._is_up.set()
        with contextlib.ExitStack() as stack:
            for seat in self._seats:
                handle = functools.partial(self._handle, seat)
                seat.proxy = stack.enter_context(Proxy(self._server.uri, handle))
                stack.callback(lambda seat=seat: seat.watcher and seat.watcher.__exit__())
            for number, (event, name, ways) in enumerate(self._events(first_ways)):
                restarts_left = restarts - self.counts["server restarts"]
                is_done = not self._kills_left and not restarts_left
                if number >= 4 and (is_done or time.monotonic() > deadline):
                    break
                is_due = self._kills_left <= kills * restarts_left / (restarts + 1) or number == 1
                self._restart_at_upload = bool(restarts_left and is_due and event == self._promote)
                self._come_to_rest(event(name, ways))
                self._report(f"{self.kills.total()} kills after {event.__name__[1:]} on {name}")
        assert not self._findings, self._findings
        self.counts["kills"] = self.kills.total()
        self._judge.check_in_the_end()
        self._prune()
        return self.counts

    # What people do to the registry. Each returns the lines that must come to rest.

    def _events(self, first_ways):
        """The first model opens in all of `first_ways` at once; later ones have one way each."""
        opening = (self._promote, self._promote, self._refuse, self._roll_back)
        others = (self._promote, self._roll_back, self._refuse, self._change_mind)
        for number in itertools.count():
            name, ways = f"{self._prefix}-{number}", (_BOTH[number % 2],) if number else first_ways
            for event in opening:
                yield event, name, ways
            for event in self._random.choices(others, (2, 4, 1, 2), k=_EVENTS_A_MODEL):
                yield event, name, (self._random.choice(ways),)

    def _promote(self, name, ways):
        self._arm(phases.CONVERTING, 1)
        self._arm((phases.CLAIM, phases.ANNOUNCE, *phases.LINKING), 4)
        self._arm((phases.REGISTER,), 2)
        self._arm(_moves(ways), 2)
        self._arm((phases.TWIN,), 2)
        if not self._exported[name, ways[0]]:
            self._arm((phases.OPEN,), 2)
        version = self._add(name, next(self._factors))
        for way in ways:
            self._exported[name, way].append(version)
        self.counts["promotions"] += 1
        return self._give(version, ways)

    def _refuse(self, name, ways):
        self._arm((phases.VERDICT, phases.NOTICE, phases.RELEASE), 3)
        self.counts["refused champions"] += 1
        return self._give(self._add(name, None), ways)

    def _roll_back(self, name, ways):
        self._arm(_moves(ways), 2)
        self._arm((phases.CLAIM, phases.NOTICE, phases.RELEASE), 2)
        self.counts["rollbacks"] += 1
        return [line for way in ways for line in self._give(self._earlier(name, way), (way,))]

    def _change_mind(self, name, ways):
        """A rollback while the new champion is being exported, or soon after."""
        self._arm((*phases.LINKING, *_moves(ways)), 2)
        self._give(self._add(name, next(self._factors)), ways)
        until = time.monotonic() + self._random.uniform(0, 2 * self._seconds_to_convert)
        self._wait(lambda: time.monotonic() > until, "the moment to roll back")
        self.counts["promotions taken back at a random moment"] += 1
        return [line for way in ways for line in self._give(self._earlier(name, way), (way,))]

    def _earlier(self, name, way):
        served = self._judge.lines[f"{name}-{way.label}"].served
        others = [v for v in self._exported[name, way] if f"models:/{name}/{v.version}" != served]
        return self._random.choice(others)

    def _add(self, name, factor):
        damage = registry.as_unknown_flavor if factor is None else None
        version = registry.add_version(self._client, name, factor or -1, damage=damage)
        self._judge.know(version, factor)
        return version

    def _give(self, version, ways):
        with self._judging, warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)  # that stages are deprecated
            lines = [self._judge.expect(version, way) for way in ways]
            if BY_ALIAS in ways:
                self._client.set_registered_model_alias(version.name, "champion", version.version)
            if BY_STAGE in ways:
                self._client.transition_model_version_stage(
                    version.name, version.version, "Production", archive_existing_versions=True
                )
        self._send_webhooks(version.name)
        return lines

    def _send_webhooks(self, name):
        fate = self._random.choice(("to both watchers", "lost", "about another model"))
        self.counts[f"webhooks {fate}"] += 1
        name = f"{self._prefix}-0" if fate == "about another model" else name
        body = json.dumps({"entity": "model_version", "data": {"name": name}}).encode()
        for seat in self._seats if fate != "lost" else ():
            if not seat.is_dead:
                with contextlib.suppress(requests.ConnectionError):  # it is starting, or dying
                    url = f"http://127.0.0.1:{seat.port}/webhook"
                    headers = signed_headers(SECRET, body)
                    requests.post(url, body, headers=headers, timeout=300).raise_for_status()

    def _come_to_rest(self, lines):
        def is_at_rest():
            if not self._has_news.is_set():
                return False
            self._has_news.clear()
            with self._judging:
                return self._is_up.is_set() and all(map(self._judge.is_at_rest, lines))

        self._has_news.set()
        self._wait(is_at_rest, lines)
        with self._lock:
            self._armed.clear()

    def _wait(self, condition, what):
        deadline = time.monotonic() + _SECONDS_TO_REST
        while True:
            for seat in self._seats:
                self._fill(seat)
            time.sleep(0.1)
            assert not self._findings, self._findings
            if condition():
                return
            assert time.monotonic() < deadline, f"timed out waiting for {what}"

    def _prune(self):
        """It must clear what the kills left, and delete no export."""
        result = mlflow_export.prune(f"{self._prefix}-*", older_than=0, yes=True)
        assert all(item.done == (item.kind != "export") for item in result.items), result
        for item in result.items:
            if item.done:
                self.counts[f"{item.kind}s closed by prune"] += 1

    # What happens to the watchers and their requests.

    def _fill(self, seat):
        if not seat.is_dead:
            assert seat.watcher.is_alive() or seat.is_dead, seat.watcher.log.read_text()
            return
        if seat.watcher is not None:
            seat.watcher.wait()
        variables = self._server.watcher_login | {
            "MLFLOW_TRACKING_URI": seat.proxy.uri,
            "MLFLOW_EXPORT_WEBHOOK_SECRET": SECRET,
            "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "0",
            "MLFLOW_HTTP_REQUEST_BACKOFF_JITTER": "0",
        }
        seat.port = free_port()  # not where the server's plugin sends: webhooks are ours to lose
        flags = ("--listen", seat.port, "--interval", 10, "--jobs", 2)
        with self._lock:
            seat.watcher = WatcherProcess(
                self._rules, *flags, variables=variables, inline=self._inline, grace=600
            )
            seat.is_dead, seat.converting_since = False, None

    def _arm(self, candidates, count):
        """Choose the moments at which the fewest kills have fallen so far."""
        moments = [(phase, when) for phase in candidates for when in (BEFORE, AFTER)]
        moments = [moment for moment in moments if moment != (phases.WORKERS, AFTER)]
        with self._lock:
            self._random.shuffle(moments)
            self._armed.update(sorted(moments, key=self.kills.__getitem__)[:count])

    def _kill_if_armed(self, seat, watcher, moment):
        with self._lock:
            is_there = seat.watcher is watcher and not seat.is_dead
            if moment not in self._armed or not is_there or not self._kills_left:
                return False
            if moment[0] == phases.WORKERS and seat.converting_since is None:
                return False
            self._armed.remove(moment)
            self._kills_left -= 1
            self.kills[moment] += 1
            seat.is_dead = True
            watcher.kill()
            return True

    def _handle(self, seat, method, path, body, forward):
        phase = phases.phase_of(method, path, body)
        with self._lock:
            watcher = seat.watcher
            self._time_workers(seat, phase)
            if self._kill_if_armed(seat, watcher, (phase, BEFORE)):
                return 502
            fault = self._choose_fault(phase)
        if phase == phases.UPLOAD and "model.onnx" in path and self._kill_server_if_due():
            return 502
        if fault in ("429", "500"):
            return int(fault)
        if fault == _REPEATED:
            fault = None
            self._judged(phase, body, forward)
        answer = self._judged(phase, body, forward)
        if phase in (*_ON_ADDRESS, phases.VERDICT, phases.NOTICE):
            self._has_news.set()
        self._kill_if_armed(seat, watcher, (phase, AFTER))
        return answer if fault is None else 500

    def _time_workers(self, seat, phase):
        """Workers send no request, so they are killed after a random share of their time."""
        if phase == phases.ANNOUNCE:
            seat.converting_since = time.monotonic()
            delay = self._random.uniform(0, self._seconds_to_convert)
            arguments = (seat, seat.watcher, (phases.WORKERS, BEFORE))
            threading.Timer(delay, self._kill_if_armed, arguments).start()
        elif phase in (phases.CREATE, phases.VERDICT) and seat.converting_since is not None:
            if phase == phases.CREATE:
                self._seconds_to_convert = time.monotonic() - seat.converting_since
            seat.converting_since = None

    def _choose_fault(self, phase):
        """A gateway may repeat a request, as older clients do, though it was carried out."""
        faults, rate = ("429", "500", "500 after the work was done"), _ERROR_RATE
        if phase == phases.REGISTER:
            faults, rate = (faults[2], _REPEATED, _REPEATED), _REGISTRATION_ERROR_RATE
        if self._random.random() >= rate * (3 if phase == phases.UPLOAD else 1):
            return None
        self.counts[f"answers {(fault := self._random.choice(faults))}"] += 1
        self.counts["answers that were errors in mid-upload"] += phase == phases.UPLOAD
        return fault

    def _judged(self, phase, body, forward):
        """Writes to addresses pass one at a time, so that the judge sees every state."""
        if phase not in (*_ON_ADDRESS, phases.LINK_VERSION):
            return forward()
        with self._judging:
            answer, request = forward(), json.loads(body)
            try:
                if phase == phases.LINK_VERSION:
                    self._judge.check_pointer(request)
                else:
                    self._judge.check_address(request["name"])
            except Exception as error:
                self._findings.append((phase, request, error))
            return answer

    def _kill_server_if_due(self):
        def restart():
            self._server.start()
            self.counts["server restarts"] += 1
            self._is_up.set()
            self._has_news.set()

        with self._judging:
            if is_due := self._restart_at_upload:
                self._restart_at_upload = False
                self._is_up.clear()
                self._server.kill()
                threading.Thread(target=restart).start()
        return is_due


def _moves(ways):
    return [phases.ALIAS if way is BY_ALIAS else phases.STAGE for way in ways]
