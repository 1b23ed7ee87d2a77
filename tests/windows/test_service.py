"""The service's life: from the zip, through its controls, to its removal."""

import socket
import urllib.request

import pytest
from harness import TIMEOUT, digests, hub, wait_until
from harness.rpc import Rpc
from wine import PARAMCHANGE, RUNNING, STOP, STOPPED, dos

PROGRAMS = {"weightd.exe", "weightctl.exe", "weightd.dll"}


def configure(wine, text):
    (wine.home / "weightd.toml").write_text(text, newline="\r\n")


def stop(wine):
    wine.examine("control", STOP)
    wine.await_state(STOPPED)


def names(wine):
    return [model["name"] for model in wine.status()["models"]]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        return taken.getsockname()[1]


def test_it_installs_from_the_zip_and_uninstalls(service):
    assert {path.name for path in service.programs.iterdir()} == PROGRAMS
    assert (service.unpacked / "include/weightd/weightd.h").exists()
    assert "Apache" in (service.unpacked / "third-party/libgrpc.txt").read_text()
    entry = service.run("reg", "query", r"HKLM\System\CurrentControlSet\Services\weightd").decode()
    assert r'"C:\Program Files\weightd\weightd.exe" service run' in entry
    assert "is valid" in service.weightd("--check-config", service.home / "weightd.toml")
    assert service.status()["setup"]["runtime_dir"] == r"C:\ProgramData\weightd\run"
    assert "is ready at" in service.events

    service.weightd("service", "uninstall")
    assert not service.programs.exists()
    assert (service.home / "weightd.toml").exists()
    assert "not installed" in service.weightd("service", "uninstall", fails=True)
    assert "no daemon is running" in service.ctl("status", fails=True)


def test_an_unknown_group_leaves_a_running_service_alone(service):
    before = service.examine("state")
    assert "knows no group" in service.weightd("service", "install", "--group", "x", fails=True)
    assert service.examine("state") == before


def test_an_upgrade_keeps_the_configuration_the_models_and_their_readers(
    service, source, tensors, backing
):
    configure(service, 'budget = "1 GiB"\n')
    service.ctl("load", source, "--backing", backing)
    with service.holding("tiny") as reader:
        assert "kept" in service.weightd("service", "install")
        service.await_state(RUNNING)
        assert int(service.status()["budget_bytes"]) == 1 << 30
        assert service.model("tiny")["backing"] == f"BACKING_{backing.upper()}"
        assert reader.digests() == digests(tensors)
        assert "hints need another attach" in reader.ask("hint")
    assert "nothing can be adopted on Windows" in service.events


def test_it_stops_cleanly(service, source):
    # Only a real shutdown sends that control, which is taken as a stop is.
    assert service.examine("state")["takes-shutdown"] == "true"
    service.ctl("load", source, "--backing", "copy")
    stop(service)
    assert service.examine("state")["exit-code"] == "0"
    wait_until(lambda: not any((service.home / "run").iterdir()), "the runtime folder is empty")
    assert [path.name for path in (service.home / "store").iterdir()] == [".weightd-store"]


@pytest.mark.hub
def test_it_reports_progress_and_is_running_only_once_its_models_are_warm(service):
    stop(service)
    configure(service, f"[[models]]\nname='gpt2'\nsource='{dos(hub.snapshot())}'\nbacking='copy'")
    seen = service.examine("start")
    assert seen["state"] == RUNNING
    assert len([name for name in seen if name.startswith("checkpoint")]) > 1
    assert names(service) == ["gpt2"]


def test_a_reload_applies_the_difference_and_a_bad_file_changes_nothing(service, source):
    configure(service, f"group='Users'\n[[models]]\nname='first'\nsource='{dos(source)}'")
    service.examine("control", PARAMCHANGE)
    wait_until(lambda: names(service) == ["first"], "the model is loaded")

    configure(service, "budgte = 1")
    assert "weightd.toml:1" in service.ctl("reload", fails=True)
    assert names(service) == ["first"]


def test_a_bad_file_fails_the_start_and_says_why_in_the_event_log(service):
    stop(service)
    configure(service, "no_such_key = 1")
    assert "stopped at once" in service.weightd("service", "install", fails=True)
    assert service.examine("state")["exit-code"] == "1066"
    assert "no_such_key" in service.events


def test_it_starts_with_windows_and_restores_what_was_loaded(service, source, backing):
    service.ctl("load", source, "--backing", backing)
    service.power_off()
    service.boot()
    service.await_state(RUNNING)
    assert service.model("tiny")["backing"] == f"BACKING_{backing.upper()}"


def test_listeners_serve_on_loopback_and_tls_is_refused(service, folder):
    grpc, metrics = (f"127.0.0.1:{free_port()}" for _ in range(2))
    configure(service, f"group='Users'\n[grpc]\nlisten='{grpc}'\n[metrics]\nlisten='{metrics}'")
    service.ctl("reload")
    assert Rpc(grpc).call("Models/GetStatus").ready
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    assert (
        b"weightd_budget_bytes" in opener.open(f"http://{metrics}/metrics", timeout=TIMEOUT).read()
    )

    (folder / "any.pem").write_text("pem")
    pem = dos(folder / "any.pem")
    configure(service, f"[grpc]\nlisten='{grpc}'\ntls_certificate='{pem}'\ntls_key='{pem}'")
    assert "no TLS on Windows" in service.ctl("reload", fails=True)
