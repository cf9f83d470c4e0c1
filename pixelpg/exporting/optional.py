"""Let the caller of an exported file leave an input out."""

from typing import Any


def default_to_zeros(model: Any, name: str, shape: tuple[int, ...], batch_from: str) -> None:
    """With ONNX's optional type. An initializer would also give a default, but runtimes then leave
    the input out of their list, where programs look for its shape."""
    from onnx import TensorProto, helper

    node, filled = helper.make_node, f"{name}/filled"
    for each in model.graph.node:
        each.input[:] = [filled if source == name else source for source in each.input]
    port = next(each for each in model.graph.input if each.name == name)
    tensor = helper.make_tensor_type_proto(TensorProto.FLOAT, [None, *shape])

    def branch(*nodes: Any) -> Any:
        result = nodes[-1].output[0]
        return helper.make_graph(nodes, result, [], [helper.make_value_info(result, tensor)])

    given = branch(node("OptionalGetElement", [name], [f"{name}/given"]))
    zeros = branch(
        node("Shape", [batch_from], [f"{name}/batch"], end=1),
        node("Constant", [], [f"{name}/row"], value_ints=shape),
        node("Concat", [f"{name}/batch", f"{name}/row"], [f"{name}/shape"], axis=0),
        node("ConstantOfShape", [f"{name}/shape"], [f"{name}/zeros"]),
    )
    choice = node("If", [f"{name}/there"], [filled], then_branch=given, else_branch=zeros)
    model.graph.node.insert(0, choice)
    model.graph.node.insert(0, node("OptionalHasElement", [name], [f"{name}/there"]))
    port.type.CopyFrom(helper.make_optional_type_proto(port.type))
