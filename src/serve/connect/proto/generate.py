"""Writes messages.rs from the descriptors of the installed pyspark. Usage: generate.py > messages.rs

The usual generators need protoc, or turn on features of crates below DataFusion. This one also leaves each relation
and each expression as bytes, so that a deep plan is decoded one level at a time.
"""

import re
from collections.abc import Iterator
from typing import Any

import pyspark
from pyspark.sql.connect import proto

HEADER = """\
//! The messages of Spark Connect {version}, which `generate.py` has written. Do not edit them.
//!
//! The protocol is defined by Apache Spark, Copyright The Apache Software Foundation, under the Apache License 2.0.

#![allow(dead_code, unused_imports, clippy::all)]

use std::collections::HashMap;

use bytes::Bytes;

use super::messages as root;

/// One of the messages is named `String`.
type Text = String;
"""
LAZY = {"Relation", "Expression"}
# What Nunatak refuses or never reads.
OPAQUE = re.compile(
    r"Ml|Pipeline|Stream(ing[A-Z]|Operation)|UserDefined|Resource|Origin|^Any$|Map(Partitions)?$(?<!^Map)|WithState"
    r"|Metrics|Progress|Typed|AsOfJoin|Transpose|Watermark|ExternalCommand|UserContext|ExpressionCommon|Compressed"
)
SCALARS = {1: "double f64", 2: "float f32", 3: "int64 i64", 5: "int32 i32", 8: "bool bool", 9: "string Text"}
SCALARS |= {12: "bytes Bytes", 13: "uint32 u32"}


def camel(name: str) -> str:
    return "".join(part.capitalize() for part in name.split("_"))


def snake(name: str) -> str:
    name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower()
    return f"r#{name}" if name in ("type", "struct") else name


def path(descriptor: Any) -> str:
    *outer, own = descriptor.full_name.removeprefix("spark.connect.").split(".")
    return "::".join(["root", *map(snake, outer), own])


def is_bytes(message: Any) -> bool:
    return message.name in LAZY or bool(OPAQUE.search(message.name))


def kind(field: Any) -> tuple[str, str]:
    """Prost's word for the field's type, and Rust's."""
    if field.enum_type:
        return f'enumeration = "{path(field.enum_type)}"', "i32"
    if field.message_type and not is_bytes(field.message_type):
        is_cycle = field.message_type.name == "DataType" and field.full_name.startswith("spark.connect.DataType.")
        return ("message, boxed", "Box<root::DataType>") if is_cycle else ("message", path(field.message_type))
    word, rust = SCALARS[12 if field.message_type else field.type].split()
    return 'bytes = "bytes"' if word == "bytes" else word, rust


def is_map(field: Any) -> bool:
    return bool(field.message_type and field.message_type.GetOptions().map_entry)


def member(field: Any) -> str:
    word, rust = kind(field)
    if is_map(field):
        word, rust = kind(field.message_type.fields_by_name["value"])
        word, rust = f'map = "string, {word.split()[0]}"', f"HashMap<Text, {rust}>"
    elif field.is_repeated:
        word, rust = f"{word}, repeated", f"Vec<{rust}>"
    elif word.startswith("message") or (field.has_presence and not field.message_type):
        word, rust = f"{word}, optional", f"Option<{rust}>"
    return f'#[prost({word}, tag = "{field.number}")] pub {snake(field.name)}: {rust},'


def enumeration(enum: Any) -> str:
    names = [value.name.split("_") for value in enum.values]
    shared = next(n for n in range(len(names[0])) if any(own[n] != names[0][n] for own in names))
    values = " ".join(
        f"{camel('_'.join(own[shared:]))} = {v.number}," for own, v in zip(names, enum.values, strict=True)
    )
    return (
        f"#[derive(Clone, Copy, Debug, PartialEq, prost::Enumeration)] #[repr(i32)] pub enum {enum.name} {{ {values} }}"
    )


def lines(message: Any, wanted: set[str]) -> Iterator[str]:
    choices = [choice for choice in message.oneofs if not choice.name.startswith("_")]
    members = [member(field) for field in message.fields if field.containing_oneof not in choices]
    inner = [enumeration(enum) for enum in message.enum_types]
    for choice in choices:
        name, tags = f"{snake(message.name)}::{camel(choice.name)}", ", ".join(str(f.number) for f in choice.fields)
        members.append(f'#[prost(oneof = "{name}", tags = "{tags}")] pub {choice.name}: Option<{name}>,')
        inner.append(f"#[derive(Clone, PartialEq, prost::Oneof)] pub enum {camel(choice.name)} {{")
        for field in choice.fields:
            word, rust = kind(field)
            inner.append(f'    #[prost({word}, tag = "{field.number}")] {camel(field.name)}({rust}),')
        inner.append("}")
    for nested in message.nested_types:
        if nested.full_name in wanted:
            inner.extend(lines(nested, wanted))
    start = f"#[derive(Clone, PartialEq, prost::Message)] pub struct {message.name} {{"
    if len(members) < 2:
        yield " ".join([start, *members, "}"])
    else:
        yield from [start, *(f"    {line}" for line in members), "}"]
    if inner:
        yield from [f"pub mod {snake(message.name)} {{", "    use super::{Bytes, HashMap, Text, root};"]
        yield from [*(f"    {line}" for line in inner), "}"]


def main() -> None:
    service = proto.Plan.DESCRIPTOR.file.services_by_name["SparkConnectService"]
    methods = [method for method in service.methods if method.name not in ("FetchErrorDetails", "CloneSession")]
    pending = [end for method in methods for end in (method.input_type, method.output_type)]
    pending += [proto.Relation.DESCRIPTOR, proto.Expression.DESCRIPTOR]
    wanted: dict[str, Any] = {}
    while pending:
        message = pending.pop()
        if message.full_name not in wanted:
            wanted[message.full_name] = message
            fields = [field.message_type.fields[1] if is_map(field) else field for field in message.fields]
            pending += [own.message_type for own in fields if own.message_type and not is_bytes(own.message_type)]
    print(HEADER.format(version=".".join(pyspark.__version__.split(".")[:2])))
    for _, message in sorted(wanted.items()):
        if not message.containing_type:
            print(*lines(message, set(wanted)), sep="\n")


if __name__ == "__main__":
    main()
