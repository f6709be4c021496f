"""Shows the committed dashboards without Grafana's server: real Prometheus answers, through @grafana/data."""

import atexit
import functools
import json
import os
import re
import subprocess
import time
from pathlib import Path
from urllib.parse import quote

import pytest

from tests.backends.stack import ROOT
from tests.support.servers import CACHE, program

BOARDS = {path.stem: json.loads(path.read_text()) for path in sorted(ROOT.glob("grafana/dashboards/*.json"))}
PANELS = {(name, panel["title"]): panel for name, board in BOARDS.items() for panel in board["panels"]}
OF_METRICS = {key for key, panel in PANELS.items() if panel["datasource"]["type"] == "prometheus"}
WEEK_S = 7 * 86400


@functools.cache
def _node():
    if not (modules := CACHE / "npm/node_modules").exists():
        pytest.skip("@grafana/data is not installed; `make servers` installs it")
    command, env = (
        [program("node"), Path(__file__).with_name("display.cjs")],
        {**os.environ, "NODE_PATH": modules},
    )
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=env)
    atexit.register(process.communicate)
    return process


def _grafana(**request):
    print(json.dumps(request), file=_node().stdin, flush=True)
    return json.loads(_node().stdout.readline())


class Viewer:
    """At the default range, which ends ``later_s`` from now. A variable that is not given is All."""

    def __init__(self, stack, later_s=0, range_s=WEEK_S, **chosen):
        self._stack, self._end_s, self._range_s = stack, time.time() + later_s, round(range_s)
        interval = _grafana(rangeMs=range_s * 1000, least="1m")
        self.step_s = interval["intervalMs"] // 1000
        self._values = {"__range": f"{self._range_s}s", "__interval": interval["interval"]}
        for variable in BOARDS["runs"]["templating"]["list"]:
            if variable["type"] == "query":
                values = [given] if isinstance(given := chosen.get(variable["name"], []), str) else given
                escaped = "|".join(re.sub(r"[$^*{}\[\]+?.()|]", r"\\\\\g<0>", value) for value in values)
                self._values[variable["name"]] = escaped or variable["allValue"]

    def options(self, variable):
        series, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
        return self._stack.api(f"label/{label}/values", **{"match[]": self._filled(series)})

    def series(self, target):
        """Each series as its labels and values."""
        query = self._filled(target["expr"])
        if target["instant"]:
            return [(labels, [value]) for labels, value in self._stack.query(query, time=self._end_s)]
        result = self._stack.api("query_range", query=query, step=self.step_s, **self._rounded_down())[
            "result"
        ]
        return [(series["metric"], [float(value) for _, value in series["values"]]) for series in result]

    def exemplars(self, board, title):
        (target, *_) = PANELS[board, title]["targets"]
        assert target["exemplar"]
        found = self._stack.api("query_exemplars", query=self._filled(target["expr"]), end=self._end_s)
        return [exemplar for series in found for exemplar in series["exemplars"]]

    def lines(self, board, title):
        """Of a graph, a number or bars: the text of each value, by its legend."""
        panel, frames = PANELS[board, title], []
        for target in panel["targets"]:
            for labels, values in self.series(target):
                legend = panel["fieldConfig"]["defaults"].get("displayName", target["legendFormat"])
                name = re.sub(r"(?:\{\{|\$\{__field.labels.)(\w+)\}+", lambda m: labels[m[1]], legend)  # noqa: B023
                frames.append({"fields": [{"name": name, "type": "number", "values": values}]})
        return {field["name"]: field["texts"] for (field,) in _grafana(panel=panel, frames=frames)}

    def number(self, board, title):
        ((_, (value,)),) = self.series(PANELS[board, title]["targets"][0])
        return value

    def bars(self, board, title):
        targets = PANELS[board, title]["targets"]
        return {target["legendFormat"]: self.series(target)[0][1][0] for target in targets}

    def table(self, board, title, part="values"):
        """Rows by their headings. ``part`` is "values" or "texts"."""
        fields = [field for field in self._fields(board, title) if not field["hidden"]]
        return [
            dict(zip((f["name"] for f in fields), row, strict=True))
            for row in zip(*(f[part] for f in fields), strict=True)
        ]

    def link(self, board, title, column, name):
        """Of the first row."""
        cells = {field["name"]: field for field in self._fields(board, title)}
        url = next(link["url"] for link in cells[column]["links"] if link["title"] == name)
        url = re.sub(r"\$\{__data.fields.(\w+)\}", lambda match: cells[match[1]]["texts"][0], url)
        return re.sub(r"\$\{__value.text[:\w]*\}", quote(cells[column]["texts"][0]), url)

    def _fields(self, board, title):
        """The frames are as Grafana's Prometheus source makes them for the table format."""
        panel, frames = PANELS[board, title], []
        for target in panel["targets"]:
            found = self.series(target)
            value = f"Value #{target['refId']}" if len(panel["targets"]) > 1 else "Value"
            fields = [
                {"name": "Time", "type": "time", "values": [self._end_s * 1000] * len(found)},
                *(
                    {"name": name, "type": "string", "values": [labels.get(name, "") for labels, _ in found]}
                    for name in sorted({name for labels, _ in found for name in labels})
                ),
                {"name": value, "type": "number", "values": [values[0] for _, values in found]},
            ]
            frames.append({"refId": target["refId"], "fields": fields if found else []})
        (table,) = _grafana(panel=panel, frames=frames)
        return table

    def _rounded_down(self):
        ends = {"start": self._end_s - self._range_s, "end": self._end_s}
        return {name: at_s // self.step_s * self.step_s for name, at_s in ends.items()}

    def _filled(self, query):
        return re.sub(r"\$(?:\{(\w+)\}|(\w+))", lambda match: self._values[match[1] or match[2]], query)
