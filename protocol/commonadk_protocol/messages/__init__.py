"""The messages between a coordinator and a worker. docs/reference/protocol.md says when each is sent."""

from collections.abc import Callable
from functools import cache
from typing import Annotated, Any

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from commonadk_protocol import codec

from .orders import *
from .parts import *
from .process import *
from .reports import *

FromWorker = Hello | Loaded | Wrote | Ready | Heartbeat | Refused | TurnReport
ToWorker = Assign | TurnOrder | StopTurn | Shutdown | Refused


def encode(message: BaseModel) -> bytes:
    return codec.pack(message.__pydantic_serializer__.to_python(message))


def decoder(union: Any) -> Callable[[bytes], list[Any]]:
    @cache
    def adapter() -> TypeAdapter[Any]:
        return TypeAdapter(Annotated[union, Field(discriminator="type")])

    def decode(frame: bytes) -> list[Any]:
        try:
            return [*map(adapter().validator.validate_python, codec.unpack(frame))]
        except ValidationError as error:
            first = error.errors(include_input=False)[0]
            where = ".".join(map(str, first["loc"])) or "type"
            raise codec.ProtocolError(f"invalid message: {where:.100}: {first['msg']:.300}") from None

    return decode


decode_from_worker: Callable[[bytes], list[FromWorker]] = decoder(FromWorker)
decode_to_worker: Callable[[bytes], list[ToWorker]] = decoder(ToWorker)
