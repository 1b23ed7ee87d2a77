"""What `weightctl probe` covers. The processor is emulated, so its timings mean nothing here."""

import itertools

from rig.matrices import PAGE, SHARDS
from rig.programs import probe
from rig.witness import TARGET, look_once

NODES = ("0", "1")


def reserve_huge_pages(machine, count):
    for node in NODES:
        file = f"/sys/devices/system/node/node{node}/hugepages/hugepages-2048kB/nr_hugepages"
        assert int(machine.run(f"echo {count} >{file} && cat {file}")) == count


def test_every_pair_of_nodes_and_every_page_type(machine):
    def assert_covers(*page_types):
        rows = probe(machine, "--range", "64KiB")
        columns = ("cpu_node", "memory_node", "page_type", "warmup")
        found = sorted(tuple(row[name] for name in columns) for row in rows)
        assert found == sorted(itertools.product(NODES, NODES, page_types, ("true", "false")))
        assert all(float(row["ns_per_load"]) > 0 for row in rows)

    assert_covers("small", "thp")
    try:
        reserve_huge_pages(machine, 2)
        assert_covers("small", "thp", "hugetlb")
    finally:
        reserve_huge_pages(machine, 0)


def test_a_models_own_pages(machine, model, daemon):
    daemon.load(model, "--backing", "copy", "--numa", "split")
    rows = probe(machine, "--model", model.name)
    sighting = look_once(machine, model)

    pairs = {(row["cpu_node"], row["memory_node"]) for row in rows}
    assert pairs == set(itertools.product(NODES, NODES))
    for row in rows:
        seen = sighting.pages[int(row["memory_node"])] * PAGE
        assert 0 <= seen - int(row["range_bytes"]) <= len(SHARDS) * PAGE
        assert float(row["bytes_per_second"]) > 0
    # The probe has left them as they were.
    assert sighting.intact
    assert sighting.share("split:0-1") >= TARGET
