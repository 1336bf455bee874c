"""A fault run: all that can go wrong does, and each version must end with exactly one export."""

import collections
import json
import random
import threading
import time

import requests

from mlflow_export.hooks.signing import signed_headers
from tests.hooks.support import registry
from tests.hooks.support.servers import SECRET, Proxy
from tests.hooks.support.watchers import WatcherProcess
from tests.support.stores import free_port, wait_for

LABELS = ("onnx", "onnx_b")

_REQUESTS_AN_EXPORT = 45
_ERROR_RATE = 0.06


class FaultRun:
    def __init__(self, server, folder, seed, inline):
        self.counts = collections.Counter()
        self._server, self._client, self._inline = server, server.client, inline
        self._random = random.Random(seed)
        self._prefix = f"faults{seed}"
        rule = {"model": f"{self._prefix}-*", "when": registry.PRODUCTION}
        self._rules = registry.write_rules(folder, rule, rule | {"set": {"onnx.variant": "b"}})
        self._port = free_port()  # not where the server's plugin sends: webhooks are ours to lose
        self._versions = {}
        self._broken_links = []
        self._lock, self._restarted = threading.Lock(), threading.Event()
        self._fuse, self._restart_at_upload = None, False

    def run(self, kills, restarts, longest_wait):
        """Half of the kills come at a random request, and half after up to `longest_wait` s."""
        with Proxy(self._server.uri, self._handle) as proxy:
            variables = self._server.watcher_login | {
                "MLFLOW_TRACKING_URI": proxy.uri,
                "MLFLOW_EXPORT_WEBHOOK_SECRET": SECRET,
                "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "0",
                "MLFLOW_HTTP_REQUEST_BACKOFF_JITTER": "0",
            }
            for kill in range(kills):
                with self._start(variables) as watcher:
                    self._promote_another()
                    wait_for(lambda: watcher.events("running"), "work to start", 600)
                    self._kill_at_random(watcher, longest_wait if kill % 2 else None)
            with self._start(variables):
                for _ in range(restarts):
                    wait_for(self._is_settled, "every export", 1800)
                    self._restarted.clear()
                    self._restart_at_upload = True
                    self._promote_another()
                    assert self._restarted.wait(900)
                wait_for(self._is_settled, "every export", 1800)
        self._assert_exactly_once()
        return self.counts

    def _start(self, variables):
        arguments = ("--listen", self._port, "--interval", 2, "--jobs", 2)
        watcher = WatcherProcess(self._rules, *arguments, variables=variables, inline=self._inline)
        try:
            wait_for(lambda: watcher.health(self._port), "the watcher")
        except BaseException:
            watcher.kill()
            raise
        return watcher

    def _promote_another(self):
        factor = len(self._versions) + 2
        name = f"{self._prefix}-{factor % 3}"
        self._versions[factor] = registry.add_version(
            self._client, name, factor, stage="Production"
        )
        fate = ("twice", "never", "late")[factor % 3]
        self.counts[f"webhooks {fate}"] += 1
        if fate == "late":  # it tells of an earlier promotion
            name = f"{self._prefix}-{(factor - 1) % 3}"
        body = json.dumps({"entity": "model_version", "data": {"name": name}}).encode()
        headers = signed_headers(SECRET, body)
        for _ in range({"twice": 2, "never": 0, "late": 1}[fate]):
            url = f"http://127.0.0.1:{self._port}/webhook"
            requests.post(url, body, headers=headers, timeout=60).raise_for_status()

    def _kill_at_random(self, watcher, longest_wait):
        if longest_wait is None:
            self._fuse = [self._random.randint(1, _REQUESTS_AN_EXPORT), watcher]
            watcher.wait(600)
        else:
            time.sleep(self._random.uniform(0, longest_wait))
            watcher.kill()
        self.counts["kills"] += 1

    def _handle(self, method, path, body, forward):
        if "model-versions/set-tag" in path:
            self._check_link(json.loads(body))
        is_upload = method == "PUT" and "/models/" in path
        with self._lock:
            if is_upload and self._restart_at_upload and "model.onnx" in path:
                self._restart_at_upload = False
                self._server.kill()
                threading.Thread(target=self._restart).start()
                return 502
            fault = None
            if self._random.random() < _ERROR_RATE * (3 if is_upload else 1):
                fault = self._random.choice(("429", "500", "500 after the work was done"))
                self.counts[f"answers {fault}"] += 1
                self.counts["answers that were errors in mid-upload"] += is_upload
            victim = self._burn_fuse()
        answer = None if fault in ("429", "500") else forward()
        if victim is not None:
            victim.kill()
        return answer if fault is None else int(fault[:3])

    def _burn_fuse(self):
        if self._fuse is None:
            return None
        self._fuse[0] -= 1
        if self._fuse[0] > 0:
            return None
        victim, self._fuse = self._fuse[1], None
        return victim

    def _restart(self):
        self._server.start()
        self.counts["server restarts"] += 1
        self._restarted.set()

    def _check_link(self, tag):
        """Before a pointer is written, its export must be complete, and be that version's."""
        if tag["key"].startswith("mlflow_export_"):
            factors = {(v.name, str(v.version)): f for f, v in dict(self._versions).items()}
            try:
                found = registry.factor_of(self._client, tag["value"])
                assert found == factors.get((tag["name"], tag["version"]), found)
                self.counts["pointers checked as they were written"] += 1
            except Exception as error:
                self._broken_links.append((tag, error))

    def _is_settled(self):
        time.sleep(1)
        return all(
            registry.status_of(self._client, version, label).startswith("verified")
            for version in self._versions.values()
            for label in LABELS
        )

    def _assert_exactly_once(self):
        assert not self._broken_links
        for factor, version in self._versions.items():
            links = [registry.link_of(self._client, version, label) for label in LABELS]
            assert sorted(registry.exports_of(self._client, version)) == sorted(links)
            assert [registry.factor_of(self._client, link) for link in links] == [factor] * 2
            self.counts["exports"] += len(links)
        self.counts["versions"] = len(self._versions)
