"""Takes the place of harness.rpc. conda-forge has no gRPC for Python that installs beside this
torch, so these tests talk to the daemon as users do: through weightctl and the library."""


def _unavailable(*_, **__):
    raise RuntimeError("the engine tests have no gRPC client; use daemon.ctl() or daemon.json()")


class Rpc:
    def __init__(self, socket):
        pass

    def __bool__(self):
        return False  # There is no channel for the harness to close.

    call = message = _unavailable


enum_name = refused = _unavailable
