"""From tensors to an ONNX model."""

from collections.abc import Iterator
from graphlib import TopologicalSorter
from itertools import count

from onnx import GraphProto, ModelProto, helper, numpy_helper

from eigenfit._export.refusal import refusal
from eigenfit._export.tensor import Body, Node, Tensor, onnx_type

#: The opset and the IR version. Runtimes refuse newer ones than they know, so only a graph that
#: tidies strings asks for the later pair.
_PLAIN_VERSIONS, _STRING_VERSIONS = (18, 8), (20, 9)
#: Of the operators that have two outputs, the one that is used.
_USED_OUTPUT = {"TopK": 1, "StringSplit": 0}
#: A protocol buffer holds less than 2 GiB.
MOST_BYTES = 2 * 10**9


def write_model(
    inputs: dict[str, Tensor], outputs: dict[str, Tensor], notes: dict[str, str]
) -> ModelProto:
    """An output that has an input's name gains an underscore."""
    named = {}
    for name, output in outputs.items():
        while name in inputs:
            name += "_"
        named[name] = output
    free = (name for number in count() if (name := f"_{number}") not in inputs)
    has_strings = any(given.dtype == object for given in inputs.values())
    opset, ir_version = _STRING_VERSIONS if has_strings else _PLAIN_VERSIONS
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("ai.onnx.ml", 2)]
    if _size([output.node for output in outputs.values()]) > MOST_BYTES:
        raise refusal("a model of over 2 GB", compresses=True)
    graph = _graph(inputs, named, free, "n")
    model = helper.make_model(
        graph, producer_name="eigenfit", opset_imports=opsets, ir_version=ir_version
    )
    helper.set_model_props(model, notes)
    return model


def _graph(
    inputs: dict[str, Tensor], outputs: dict[str, Tensor], free: Iterator[str], rows: str = ""
) -> GraphProto:
    """`rows` names the first axis, where its length is open."""
    names, nodes, constants = {part.node: name for name, part in inputs.items()}, [], []
    for node in _in_order([output.node for output in outputs.values()]):
        if node in names:
            continue
        names[node], attributes = next(free), dict(node.attributes)
        if node.operator == "Constant":
            constants.append(numpy_helper.from_array(attributes["value"], names[node]))
            continue
        given, made = [names[part] for part in node.inputs], [names[node]]
        # The branches of an If take no inputs, but see the names of the graph around them.
        captured = given.pop() if node.operator == "If" else None
        for key, body in node.attributes.items():
            if isinstance(body, Body):
                arguments = {captured or next(free): argument for argument in body.inputs}
                attributes[key] = _graph(arguments, {next(free): body.result}, free, body.rows)
                if captured:
                    attributes[key].ClearField("input")
        if node.operator in _USED_OUTPUT:
            made.insert(1 - _USED_OUTPUT[node.operator], next(free))
        # Older runtimes name what they fuse after its parts, and then fail on equal names.
        attributes.setdefault("name", names[node])
        domain = "ai.onnx.ml" if node.operator == "LabelEncoder" else None
        nodes.append(helper.make_node(node.operator, given, made, domain=domain, **attributes))
    nodes += [helper.make_node("Identity", [names[t.node]], [name]) for name, t in outputs.items()]
    ends = (
        [
            helper.make_tensor_value_info(name, onnx_type(t.dtype), [rows or len(t), *t.shape[1:]])
            for name, t in side.items()
        ]
        for side in (inputs, outputs)
    )
    return helper.make_graph(nodes, "eigenfit", next(ends), next(ends), constants)


def _size(last: list[Node]) -> int:
    """The bytes of all constants."""
    return sum(
        _size([value.result.node]) if isinstance(value, Body) else getattr(value, "nbytes", 0)
        for node in _in_order(last)
        for value in node.attributes.values()
    )


def _in_order(last: list[Node]) -> Iterator[Node]:
    """The nodes that these depend on, each after its inputs."""
    needs: dict[Node, tuple[Node, ...]] = {}
    while last:
        if (node := last.pop()) not in needs:
            needs[node] = node.inputs
            last += node.inputs
    return iter(TopologicalSorter(needs).static_order())
