"""The message classes of `caffe.proto`, and their contents as plain Python."""

from importlib.resources import files
from types import SimpleNamespace
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

Message = Any

# A pool of our own, and the compiled schema in place of generated code, which is tied to one version of protobuf.
(_file,) = descriptor_pb2.FileDescriptorSet.FromString(files(__package__).joinpath("caffe.binpb").read_bytes()).file
DESCRIPTOR = descriptor_pool.DescriptorPool().AddSerializedFile(_file.SerializeToString())
MESSAGES: dict[str, Any] = {
    name: message_factory.GetMessageClass(message) for name, message in DESCRIPTOR.message_types_by_name.items()
}


class Settings(SimpleNamespace):
    """A message's fields, with their defaults. Enumerations are their names. `given` names those in the file."""

    given: tuple[str, ...]

    def written(self) -> dict[str, Any]:
        """The fields that are in the file."""
        values = {name: getattr(self, name) for name in self.given}
        return {name: value.written() if isinstance(value, Settings) else value for name, value in values.items()}


def _plain(field: Any, value: Any) -> Any:
    if field.message_type:
        return settings(value)
    return field.enum_type.values_by_number[value].name if field.enum_type else value


def settings(message: Message) -> Settings:
    values = {}
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        values[field.name] = tuple(_plain(field, v) for v in value) if field.is_repeated else _plain(field, value)
    return Settings(given=tuple(field.name for field, _ in message.ListFields()), **values)
