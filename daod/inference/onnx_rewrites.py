"""Changes to an ONNX graph that keep its meaning, for runtimes that would get it wrong."""

import onnx
from onnx.helper import make_node


def avoid_constant_numerators(graph: onnx.GraphProto) -> None:
    """Make the numerator of each `Div(constant, x)` and `Reciprocal(x)` depend on x.

    OpenVINO fuses such a node into the one before it, and then divides x by the constant.
    """
    constants = {initializer.name for initializer in graph.initializer}
    nodes = []
    for node in graph.node:
        if all(name in constants for name in node.input if name):
            constants.update(node.output)
            nodes.append(node)
        elif node.op_type == "Div" and node.input[0] in constants:
            nodes += _division(node.input[0], node.input[1], node.output[0])
        elif node.op_type == "Reciprocal":
            one = f"{node.output[0]}/one"
            typed_one = f"{node.output[0]}/typed_one"
            nodes.append(make_node("Constant", [], [one], value_float=1.0))
            nodes.append(make_node("CastLike", [one, node.input[0]], [typed_one]))
            nodes += _division(typed_one, node.input[0], node.output[0])
        else:
            nodes.append(node)
    graph.ClearField("node")
    graph.node.extend(nodes)


def _division(constant: str, denominator: str, quotient: str) -> list[onnx.NodeProto]:
    """The same quotient to the last bit. The sign keeps the zero a zero where x is infinite."""
    sign, zero, numerator = (f"{quotient}/{name}" for name in ("sign", "zero", "numerator"))
    return [
        make_node("Sign", [denominator], [sign]),
        make_node("Sub", [sign, sign], [zero]),
        make_node("Add", [zero, constant], [numerator]),
        make_node("Div", [numerator, denominator], [quotient]),
    ]
