"""Knows what each source version answers, and judges addresses by the registry's own state."""

import collections
import functools
from dataclasses import dataclass, field
from typing import NamedTuple

import mlflow
import numpy as np

from tests.hooks.support import registry


class Way(NamedTuple):
    """A way to promote, and the label that its rule gives."""

    label: str
    suffix: str
    notice: str


BY_ALIAS = Way("onnx", "@champion", "export_behind_onnx_champion")
BY_STAGE = Way("onnx_b", "/Production", "export_behind_onnx_b_stage_production")


@dataclass
class Line:
    """One source model's alias or stage, and the address that follows it."""

    name: str
    way: Way
    holder: object = None
    allowed: set = field(default_factory=set)
    """Where the address last came to rest, and the good versions promoted since."""
    served: str | None = None

    @property
    def address(self):
        return f"{self.name}-{self.way.label}"


def uri_of(version):
    return f"models:/{version.name}/{version.version}"


class Judge:
    def __init__(self, client, counts):
        self.lines, self._client, self._counts = {}, client, counts
        self._versions, self._factors, self._twins = {}, {}, set()
        self._factor_of = functools.cache(functools.partial(registry.factor_of, client))

    def know(self, version, factor):
        """`factor` is None for a version that must be refused."""
        self._versions[uri_of(version)], self._factors[uri_of(version)] = version, factor

    def expect(self, version, way):
        """Call it before the version is promoted."""
        line = Line(version.name, way)
        line = self.lines.setdefault(line.address, line)
        line.holder = version
        if self._factors[uri_of(version)] is not None:
            line.allowed.add(uri_of(version))
        return line

    def check_pointer(self, tag):
        source = f"models:/{tag['name']}/{tag['version']}"
        if tag.get("value"):
            assert self._factor_of(tag["value"]) == self._factors[source], f"wrong pointer: {tag}"
            self._counts["pointers checked as they were written"] += 1

    def check_address(self, name):
        """What must hold after every write."""
        assert name in self.lines, f"{name} is no address of ours"
        line = self.lines[name]
        versions, led = self._read(line)
        self._counts["states of an address that were judged"] += 1
        for version in versions:
            source = version.tags["mlflow_export_source"]
            assert self._factor_of(version.source) == self._factors[source], f"wrong: {version}"
        self._twins |= {(name, version.version) for version in _repeats(versions)}
        self._counts["versions registered twice, for a moment"] = len(self._twins)
        if not led:
            assert line.served is None, f"missing: {name}{line.way.suffix} leads nowhere"
            return
        assert len(led) == 1, f"doubled: {name} has several versions in the stage"
        source, export = led[0].tags["mlflow_export_source"], led[0].source
        assert source in line.allowed, f"wrong: {name} leads to {source}, not to {line.allowed}"
        assert led[0] not in _repeats(versions), f"doubled: {name} leads to a repeated version"
        exports = self._exports(source, line.way.label)
        assert exports == [export], f"missing or doubled: {name} leads to {export} of {exports}"
        self._counts["moves of an alias or stage"] += source != line.served
        line.served = source

    def is_at_rest(self, line):
        """The address follows its source, or both say why not; and no version is there twice."""
        values = registry.tags_of(self._client, line.holder)
        status, source = values.get(f"export_status_{line.way.label}", ""), uri_of(line.holder)
        is_good = self._factors[source] is not None
        if not status.startswith("verified" if is_good else "unsupported"):
            return False
        if line.served is None or (is_good and line.served != source):
            return False
        own = self._client.get_registered_model(line.address).tags
        notices = [bool(holder.get(line.way.notice)) for holder in (values, own)]
        if notices != [not is_good] * 2 or _repeats(self._read(line)[0]):
            return False
        line.allowed = {line.served}
        return True

    def check_in_the_end(self):
        for line in self.lines.values():
            self.check_address(line.address)
            assert self.is_at_rest(line), line
            got, want = (
                mlflow.pyfunc.load_model(uri).predict(registry.ROWS)["y"]
                for uri in (f"models:/{line.address}{line.way.suffix}", line.served)
            )
            np.testing.assert_array_equal(got, want)
            np.testing.assert_array_equal(got, registry.ROWS * self._factors[line.served])
            self._counts["addresses loaded in the end"] += 1
        for source, version in self._versions.items():
            for way in (BY_ALIAS, BY_STAGE):
                exports = self._exports(source, way.label)
                assert len(exports) <= (self._factors[source] is not None), (source, exports)
                if registry.status_of(self._client, version, way.label).startswith("verified"):
                    assert exports == [registry.link_of(self._client, version, way.label)]
                    assert registry.factor_of(self._client, exports[0]) == self._factors[source]
                    self._counts["exports"] += 1
        self._counts["versions"] = len(self._versions)

    def _read(self, line):
        """The address's versions in order, and those that its alias or stage leads to."""
        versions = self._client.search_model_versions(f"name = '{line.address}'")
        versions = sorted(versions, key=lambda version: int(version.version))
        if line.way is BY_STAGE:
            return versions, [v for v in versions if v.current_stage == "Production"]
        number = self._client.get_registered_model(line.address).aliases.get("champion")
        return versions, [v for v in versions if str(v.version) == str(number)]

    def _exports(self, source, label):
        return [
            uri
            for uri in registry.exports_of(self._client, self._versions[source])
            if self._client.get_logged_model(uri[len("models:/") :]).tags["mlflow_export_label"]
            == label
        ]


def _repeats(versions):
    by_source = collections.defaultdict(list)
    for version in versions:
        by_source[version.tags["mlflow_export_source"]].append(version)
    return [version for same in by_source.values() for version in same[1:]]
