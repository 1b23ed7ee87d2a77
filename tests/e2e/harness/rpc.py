"""A gRPC client that learns every message and method from server reflection."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

import grpc
import pytest
from demo.daemon import TIMEOUT
from google.protobuf import descriptor_pool, message_factory
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)


class Schema:
    """The services and messages of weightd.v1, as a server describes them."""

    def __init__(self, reflection: ProtoReflectionDescriptorDatabase) -> None:
        self._pool = descriptor_pool.DescriptorPool(reflection)
        self._classes: dict[str, Any] = {}
        for name in ("service", "attach"):  # Now, while that server is there to ask.
            self._pool.FindFileByName(f"weightd/v1/{name}.proto")

    def method(self, service: str, name: str) -> Any:
        return self._pool.FindServiceByName(f"weightd.v1.{service}").methods_by_name[name]

    def message(self, name: str) -> Any:
        return self._hold(self._pool.FindMessageTypeByName(f"weightd.v1.{name}"))

    def _hold(self, descriptor: Any) -> Any:
        # protobuf does not keep these classes alive, and will hand out one that another thread's
        # garbage collection is tearing down. Using that class crashes the interpreter.
        if descriptor.full_name not in self._classes:
            for field in descriptor.fields:  # First, or the next step would make and drop them.
                if field.message_type:
                    self._hold(field.message_type)
            self._classes[descriptor.full_name] = message_factory.GetMessageClass(descriptor)
        return self._classes[descriptor.full_name]


class Rpc:
    _schema: ClassVar[Schema | None] = None

    def __init__(
        self,
        where: Path | str,
        token: str | None = None,
        tls: grpc.ChannelCredentials | None = None,
    ) -> None:
        """`where` is a socket, or HOST:PORT."""
        self._metadata = [("authorization", f"Bearer {token}")] if token is not None else []
        # A shared subchannel would carry its back-off over to a restarted daemon.
        options = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
        address = where if isinstance(where, str) else f"unix://{where}"
        if tls:
            self.channel = grpc.secure_channel(address, tls, options)
        else:
            self.channel = grpc.insecure_channel(address, options)
        self.reflection = ProtoReflectionDescriptorDatabase(self.channel)

    @property
    def schema(self) -> Schema:
        """Learnt once for all: that takes longer than most tests do."""
        Rpc._schema = Rpc._schema or Schema(self.reflection)
        return Rpc._schema

    def message(self, name: str) -> Any:
        """The class of a weightd.v1 message."""
        return self.schema.message(name)

    def call(self, method: str, **fields: Any) -> Any:
        """Calls "Models/GetStatus", say. Gives the response, or a stream that can be cancelled."""
        about = self.schema.method(*method.split("/"))
        request, response = (
            self.message(about.input_type.name),
            self.message(about.output_type.name),
        )
        kind = self.channel.unary_stream if about.server_streaming else self.channel.unary_unary
        stub = kind(f"/weightd.v1.{method}", request.SerializeToString, response.FromString)
        return stub(request(**fields), timeout=TIMEOUT, metadata=self._metadata)


def enum_name(message: Any, field: str) -> str:
    """The last words of an enum field's value: "LOAD_FAILED" for KIND_LOAD_FAILED."""
    enum = message.DESCRIPTOR.fields_by_name[field].enum_type
    prefix = re.sub(r"(?<=.)(?=[A-Z])", "_", enum.name).upper() + "_"
    return str(enum.values_by_number[getattr(message, field)].name).removeprefix(prefix)


@contextlib.contextmanager
def refused(*words: object, code: str | None = None) -> Iterator[None]:
    """Expects a call to fail with a message that holds all of `words`."""
    with pytest.raises(grpc.RpcError) as failure:
        yield
    status, message = failure.value.code().name, failure.value.details()
    assert status == code if code else status not in ("UNAVAILABLE", "DEADLINE_EXCEEDED"), message
    for word in words:
        assert str(word) in message
