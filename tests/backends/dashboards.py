"""Asks Prometheus what Grafana would ask it for the committed dashboards. Grafana itself does not run."""

import json
import re
import time

from tests.backends.stack import ROOT

BOARDS = {path.stem: json.loads(path.read_text()) for path in sorted(ROOT.glob("grafana/dashboards/*.json"))}
PANELS = {(name, panel["title"]): panel for name, board in BOARDS.items() for panel in board["panels"]}
_RANGE_S = 900


class Viewer:
    """A variable that is not given is All. ``later_s`` looks from that far in the future."""

    def __init__(self, stack, later_s=0, **chosen):
        self._stack, self._end_s = stack, time.time() + later_s
        self._values = {"__range": "7d", "__rate_interval": "1m"}
        for variable in BOARDS["runs"]["templating"]["list"]:
            if variable["type"] == "query":
                value = chosen.get(variable["name"])
                escaped = value and re.sub(r"[$^*{}\[\]+?.()|]", r"\\\\\g<0>", value)
                self._values[variable["name"]] = escaped or variable["allValue"]

    def options(self, variable):
        series, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
        return self._stack.api(f"label/{label}/values", **{"match[]": self._filled(series)})

    def series(self, target):
        """Each series as its labels and values."""
        query, end = self._filled(target["expr"]), self._end_s
        if target["instant"]:
            return [(labels, [value]) for labels, value in self._stack.query(query, time=end)]
        result = self._stack.api("query_range", query=query, start=end - _RANGE_S, end=end, step=1)["result"]
        return [(series["metric"], [float(value) for _, value in series["values"]]) for series in result]

    def number(self, board, title):
        ((_, (value,)),) = self.series(PANELS[board, title]["targets"][0])
        return value

    def bars(self, board, title):
        targets = PANELS[board, title]["targets"]
        return {target["legendFormat"]: self.series(target)[0][1][0] for target in targets}

    def table(self, board, title):
        """Rows by their headings, as the merge and organize transformations make them."""
        panel = PANELS[board, title]
        layout = panel["transformations"][-1]["options"]
        results = {target["refId"]: self.series(target) for target in panel["targets"]}
        shared = set.intersection(
            *({name for labels, _ in found for name in labels} for found in results.values() if found)
        )
        rows = {}
        for ref, found in results.items():
            for labels, (value,) in found:
                row = rows.setdefault(tuple(labels.get(name) for name in sorted(shared)), {})
                row.update({**labels, f"Value #{ref}" if len(results) > 1 else "Value": value})
        return [
            {
                layout["renameByName"][name]: cell
                for name, cell in row.items()
                if name not in layout["excludeByName"]
            }
            for row in rows.values()
        ]

    def _filled(self, query):
        return re.sub(r"\$(?:\{(\w+)\}|(\w+))", lambda match: self._values[match[1] or match[2]], query)
