"""Prometheus metrics, the probes beside them, and the example alerts."""

import fcntl
import re
import shutil
import signal
import subprocess

import pytest
from harness import KIB, ROOT, TIMEOUT, tensor, wait_until, write_model
from harness.rpc import refused
from harness.tcp import connect, free_ports, get, table

ALERTS = ROOT / "deploy/prometheus/alerts.yml"
AWKWARD_NAME = 'a "quoted" \\ name, {é}'


@pytest.fixture
def port():
    return free_ports(1)[0]


@pytest.fixture
def start(start_daemon, folder, port):
    def start(more=""):
        config = folder / "weightd.toml"
        config.write_text(table("metrics", port) + more)
        return start_daemon("--config", str(config))

    return start


@pytest.fixture
def source(folder):
    return write_model(folder / "m.safetensors", {"w": tensor(256, 1024)})


@pytest.fixture
def busy(start, folder, source):
    """A daemon with a model in each state, and a reload that failed."""
    daemon = start(f'[[models]]\nname = "absent"\nsource = "{folder}/absent.safetensors"\n')
    for seed, name in enumerate(["evicted", "retired", AWKWARD_NAME]):
        own = write_model(folder / f"{seed}.safetensors", {"w": tensor(64, 1024, seed=seed)})
        daemon.load(own, name, "copy")
    daemon.load(source, "m", "copy", priority=-3, numa="interleave")
    daemon.evict("evicted")
    daemon.hold("retired")
    daemon.unload("retired")
    daemon.hold("m")
    daemon.hold("m")
    (folder / "weightd.toml").write_text("not TOML")
    with refused("weightd.toml"):
        daemon.admin.call("Admin/Reload")
    wait_until(lambda: daemon.status().failed, "the configured model has failed")
    return daemon


def promtool(*arguments, text=None):
    if not shutil.which("promtool"):
        pytest.skip("promtool is not on PATH; tests/run.sh unpacks Debian's")
    done = subprocess.run(
        ["promtool", *arguments], input=text, capture_output=True, text=True, timeout=TIMEOUT
    )
    assert done.returncode == 0, done.stdout + done.stderr


def scrape(port):
    status, text = get(port, "/metrics")
    assert status == 200
    samples = [line.rsplit(" ", 1) for line in text.splitlines() if not line.startswith("#")]
    series = {name: float(value) for name, value in samples}
    assert len(series) == len(samples), "a series appears twice"
    return series


def names_in(text):
    return set(re.findall(r"\bweightd_[a-z_]+", text))


def exchange(port, *pieces):
    with connect(port) as peer, peer.makefile("rb") as reply:
        for piece in pieces:
            peer.sendall(piece)
        return reply.read().decode()


def test_the_metrics_say_what_status_says(busy, port):
    series, status, model = scrape(port), busy.status(), busy.model("m")
    expected = {
        f'weightd_build_info{{version="{status.daemon_version}"}}': 1,
        "weightd_start_time_seconds": status.setup.start_time_seconds,
        "weightd_budget_bytes": status.budget_bytes,
        "weightd_budget_used_bytes": status.used_bytes,
        "weightd_memory_floor_bytes": status.pressure.floor_bytes,
        "weightd_models": 3,
        "weightd_loads_total": 4,
        "weightd_attaches_total": 3,
        "weightd_evictions_total": 1,
        "weightd_failed_reloads_total": 1,
        'weightd_notes{topic="config",has_remedy="true"}': 1,
        "weightd_retired_versions": 1,
        "weightd_retired_bytes": status.retired[0].kept_bytes,
        "weightd_failed_models": 1,
        'weightd_model_failed{model="absent",code="not_found"}': 1,
        f'weightd_model_info{{model="m",version_id="{model.version}",format="safetensors",'
        f'backing="copy",numa="{model.numa}",loaded_by="operator"}}': 1,
        'weightd_model_size_bytes{model="m"}': model.bytes,
        'weightd_model_resident_bytes{model="m"}': model.bytes,
        'weightd_model_locked_bytes{model="m"}': model.locked_bytes,
        'weightd_model_kept_bytes{model="m"}': model.kept_bytes,
        'weightd_model_decision_bytes{model="m",reason="copy"}': model.bytes,
        'weightd_model_priority{model="m"}': -3,
        'weightd_model_clients{model="m"}': 2,
        'weightd_model_evicted{model="m"}': 0,
        'weightd_model_evicted{model="evicted"}': 1,
        'weightd_model_resident_bytes{model="evicted"}': 0,
        r'weightd_model_clients{model="a \"quoted\" \\ name, {é}"}': 0,
    }
    for each in model.nodes:
        expected[f'weightd_model_numa_node_bytes{{model="m",numa_node="{each.node}"}}'] = each.bytes
    assert {name: series.get(name) for name in expected} == expected
    notes = [n for name, n in series.items() if name.startswith('weightd_model_notes{model="m"')]
    assert sum(notes) == len(model.notes)


def test_a_model_takes_its_series_with_it(start, source, port):
    daemon = start()
    before = scrape(port).keys()
    daemon.load(source, "m")
    assert scrape(port).keys() > before
    daemon.unload("m")
    assert scrape(port).keys() == before


def test_promtool_accepts_the_metrics(busy, port):
    promtool("check", "metrics", text=get(port, "/metrics")[1])


def test_the_alerts_fire_when_they_should():
    tests = ALERTS.with_name("alerts_test.yml")
    tested = re.findall(r"alertname: (\w+)", tests.read_text())
    assert tested == re.findall(r"alert: (\w+)", ALERTS.read_text())
    promtool("check", "rules", ALERTS)
    promtool("test", "rules", tests)


def test_every_metric_of_an_alert_is_exported(busy, port):
    assert set() < names_in(ALERTS.read_text()) <= names_in(" ".join(scrape(port)))


def test_the_manual_lists_every_metric():
    manual, code = ROOT / "docs/reference/metrics.md", ROOT / "daemon/server/metrics.cc"
    assert names_in(manual.read_text()) == names_in(code.read_text())


def test_it_is_healthy_at_once_and_ready_when_its_models_are_warm(start, source, port):
    # While we hold a lease on the file, the daemon waits to open it. SIGIO would end us.
    # The source is its folder, because reading the configuration would open a file that it names.
    with source.open("rb") as leased:
        fcntl.fcntl(leased, fcntl.F_SETSIG, signal.SIGURG)
        try:
            fcntl.fcntl(leased, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        except OSError as error:
            pytest.skip(f"this file system gives no lease: {error}")
        start(f'[[models]]\nname = "m"\nsource = "{source.parent}"\n')
        assert get(port, "/healthz") == (200, "ok\n")
        assert get(port, "/readyz") == (503, "models are still loading\n")
        series = scrape(port)
        assert (series["weightd_ready"], series["weightd_pending_loads"]) == (0, 1)
        assert series['weightd_pending_load_done_bytes{model="m",stage="inspecting"}'] == 0

    wait_until(lambda: get(port, "/readyz?verbose") == (200, "ready\n"), "it is ready")
    series = scrape(port)
    assert (series["weightd_ready"], series["weightd_pending_loads"]) == (1, 0)
    assert any(name.endswith('loaded_by="config"}') for name in series)
    assert series['weightd_model_resident_bytes{model="m"}'] == source.stat().st_size


def test_other_requests_get_a_reason(start, port):
    start()
    for request, status, words in [
        (b"GET /admin HTTP/1.1\r\n\r\n", 404, "/metrics"),
        (b"POST /metrics HTTP/1.1\r\nContent-Length: 99999\r\n\r\n" + b"x" * 99999, 405, "GET"),
        (b"hello\r\n\r\n", 400, "not an HTTP/1 request"),
        (b"GET /healthz HTTP/1.1\r\nX: " + b"x" * (7 * KIB) + b"\r\n\r\n", 200, "ok"),
        (b"GET /healthz HTTP/1.1\r\nX: " + b"x" * (9 * KIB) + b"\r\n\r\n", 431, "8 KiB"),
        (b"GET /" + b"x" * (99 * KIB), 431, "8 KiB"),
    ]:
        header, body = exchange(port, request).split("\r\n\r\n")
        assert header.startswith(f"HTTP/1.1 {status} ")
        assert words in body


def test_head_gives_the_header_alone_however_the_request_is_cut(start, port):
    start()
    request = b"HEAD /metrics HTTP/1.0\r\nHost: localhost\r\n\r\n"
    reply = exchange(port, *(bytes([byte]) for byte in request))
    assert reply.startswith("HTTP/1.1 200 OK\r\n")
    assert "Content-Type: text/plain; version=0.0.4" in reply
    assert reply.endswith("\r\n\r\n")
