"""The calls and field numbers of wire.proto, which nodes of release 1 still speak."""

from google.protobuf import descriptor_pb2, descriptor_pool

import layerline

from .comparison import assert_kept
from .reference import TINY


def types_in(scope, prefix=""):
    found = {}
    for enum in scope.enum_type:
        found[prefix + enum.name] = {value.name: value.number for value in enum.value}
    for message in scope.nested_type if prefix else scope.message_type:
        found[prefix + message.name] = {
            field.name: declaration(message, field) for field in message.field
        }
        found |= types_in(message, f"{prefix}{message.name}.")
    return found


def declaration(message, field):
    words = [field.type_name or field.Type.Name(field.type), "=", str(field.number)]
    if field.label == field.LABEL_REPEATED:
        words.insert(0, "repeated")
    elif field.proto3_optional:
        words.insert(0, "optional")
    elif field.HasField("oneof_index"):
        words.append(f"in {message.oneof_decl[field.oneof_index].name}")
    return " ".join(words)


def test_each_call_and_field_is_as_it_was(stored, pair):
    # Connecting loads the stubs, wherever they are kept.
    layerline.connect(TINY | {"roles": {"whole": {"nodes": pair}}}).close()
    file = descriptor_pb2.FileDescriptorProto()
    descriptor_pool.Default().FindServiceByName("layerline.Node").file.CopyToProto(file)
    calls = {
        f"{service.name}/{call.name}": [
            "stream " * call.client_streaming + call.input_type,
            "stream " * call.server_streaming + call.output_type,
        ]
        for service in file.service
        for call in service.method
    }
    assert_kept("wire", {"calls": calls, "types": types_in(file)})
