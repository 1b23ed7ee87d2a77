"""What weightd_copy reads of a model that is larger than memory."""

from rig.contest import contender, mib
from rig.model import make_model


def test_each_cold_byte_is_read_about_once(machine, free, budget, report):
    model = make_model(machine, 1.5 * machine.memory)
    for kept in (free // 2, budget):
        with contender(machine, model, budget=kept, hints=True) as it:
            cold = model.bytes - it.daemon.only_model()["locked_bytes"]
            with it.measuring():
                it.engine.copy()
        work = f"weightd_copy of {mib(model.bytes)}, {mib(cold)} of it not locked"
        report(work, mib(it.measured), target=f"{it.measured / cold:.2f}x ≤ 1.1x")
        assert 0.9 * cold <= it.measured <= 1.1 * cold
