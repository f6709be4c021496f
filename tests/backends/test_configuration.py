"""What can be checked of collector-config/ and grafana/ without a run."""

import json
import re
import subprocess
from itertools import combinations
from pathlib import Path

import pytest
import yaml

from tests.backends.dashboards import BOARDS, OF_METRICS, PANELS
from tests.backends.stack import CONFIG, ROOT
from tests.support.servers import RIG, need_root, program

ALERTS = set(re.findall(r"- alert: (\w+)", (CONFIG / "alerts.yml").read_text()))


def output_of(name, *arguments):
    done = subprocess.run([program(name), *arguments], cwd=CONFIG, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def services():
    return json.loads(output_of("docker-compose", "config", "--format=json"))["services"]


def test_the_alert_rules_pass_their_promtool_tests():
    assert "SUCCESS" in output_of("promtool", "test", "rules", "alerts.test.yml")


def test_every_alert_is_seen_to_fire_and_has_an_entry_in_the_docs():
    cases = yaml.safe_load((CONFIG / "alerts.test.yml").read_text())["tests"]
    checks = [check for case in cases for check in case.get("alert_rule_test", ())]
    assert {check["alertname"] for check in checks if "exp_alerts" in check} == ALERTS
    assert (
        set(re.findall(r"^\| `(Workflow\w+)`", (ROOT / "docs/reference/backends.md").read_text(), re.M))
        == ALERTS
    )


def test_compose_pins_its_images_and_publishes_on_loopback_only(services):
    assert {"collector", "jaeger", "prometheus", "alertmanager", "grafana"} <= services.keys()
    for service in services.values():
        assert re.search(r":v?\d+\.\d+\.\d+$", service["image"])
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", ()))


def test_compose_runs_the_collector_version_that_is_tested(services):
    version = services["collector"]["image"].partition(":")[2]
    assert f"otlpreceiver v{version}\n" in (RIG / "otelcol/builder.yaml").read_text()


def test_compose_mounts_every_file_and_sets_every_variable_that_a_server_reads(services):
    for service in services.values():
        mounts = {v["target"]: Path(v["source"]) for v in service["volumes"] if v["type"] == "bind"}
        assert all(source.exists() for source in mounts.values())
        named = re.findall(
            r"/etc/otel-wf/[\w.-]+", json.dumps([service.get("command"), service.get("environment")])
        )
        assert set(named) <= mounts.keys()
        files = [path for source in mounts.values() for path in (source, *source.glob("*")) if path.is_file()]
        needed = {name for path in files for name in re.findall(r"\bWF_\w+", path.read_text())}
        assert needed == {name for name in service.get("environment", ()) if name.startswith("WF_")}


def test_compose_addresses_name_its_services(services):
    text = json.dumps([service.get("environment") for service in services.values()])
    hosts = re.findall(r'(?://|")(\w+):\d+', text + (CONFIG / "compose/targets.yml").read_text())
    assert set(hosts) == {"collector", "jaeger", "prometheus", "alertmanager"}


@pytest.mark.filterwarnings("ignore:Prefer using dashboardv2")  # Older Grafanas cannot import that form.
def test_the_committed_dashboards_are_current():
    pytest.importorskip("grafana_foundation_sdk", reason="it needs Python 3.11")
    from grafana.boards import FOLDER, rendered

    committed = {path.name: path.read_text(encoding="utf-8") for path in FOLDER.iterdir()}
    assert committed == rendered(), "run `python -m grafana`"


def test_dashboards_import_into_any_grafana_and_link_to_each_other():
    uids = {board["uid"] for board in BOARDS.values()}
    assert uids == {
        "otel-wf-runs",
        "otel-wf-resources",
        "otel-wf-failures",
        "otel-wf-cluster",
        "otel-wf-tasks",
    }
    for board in BOARDS.values():
        text = json.dumps(board)
        assert set(re.findall(r'"uid": "([^"]+)"', text)) <= {board["uid"], "${datasource}", "${traces}"}
        assert set(re.findall(r"/d/([\w-]+)", text)) <= uids
        assert board["links"][0]["tags"] == board["tags"]
        declared = {variable["name"] for variable in board["templating"]["list"]}
        assert (
            {"datasource", "workflow", "run", "step"} <= set(re.findall(r"\$\{?([a-z]\w*)", text)) <= declared
        )


def test_every_panel_has_a_description_a_unit_and_a_place_of_its_own():
    for key, panel in PANELS.items():
        assert panel["description"] and (
            key not in OF_METRICS or '"unit"' in json.dumps(panel["fieldConfig"])
        ), key
        assert len({target["refId"] for target in panel["targets"]}) == len(panel["targets"])
        assert panel["gridPos"]["x"] + panel["gridPos"]["w"] <= 24, key
    for board in BOARDS.values():
        for one, other in combinations(board["panels"], 2):
            a, b = one["gridPos"], other["gridPos"]
            apart = (a[at] + a[size] <= b[at] or b[at] + b[size] <= a[at] for at, size in ("xw", "yh"))
            assert any(apart) and one["id"] != other["id"], (one["title"], other["title"])


def test_compose_publishes_only_what_a_person_or_the_leader_needs(services):
    published = {
        name: {port["target"] for port in each["ports"]} for name, each in services.items() if "ports" in each
    }
    assert published == {"collector": {4317, 4318}, "jaeger": {16686}, "grafana": {3000}}


def test_grafana_gets_a_password_that_is_made_once_and_no_anonymous_viewers(services, tmp_path):
    need_root("giving a file to Grafana's user")
    grafana, maker = services["grafana"], services["grafana-password"]
    assert (
        not [name for name in grafana["environment"] if "ANONYMOUS" in name]
        and "grafana-password" in grafana["depends_on"]
    )
    assert grafana["environment"]["GF_SECURITY_ADMIN_PASSWORD__FILE"] == maker["working_dir"] + "/password"
    passwords = []
    for folder in (tmp_path / "a", tmp_path / "a", tmp_path / "b"):
        folder.mkdir(exist_ok=True)
        subprocess.run([program("busybox"), *maker["entrypoint"]], cwd=folder, check=True)
        passwords.append((folder / "password").read_text())
    assert passwords[0] == passwords[1] != passwords[2] and re.fullmatch("[0-9a-f]{32}", passwords[0])
    assert (folder / "password").stat().st_mode & 0o777 == 0o600
