"""mypy checks the package against the extension's stubs, so they must name just what the extension has."""

import ast
import pathlib

import pytest

from longarm import _native

STUBS = pathlib.Path(__file__).parents[1] / "longarm/_native"


def public(names):
    return {name for name in names if not name.startswith("_")}


def declared(body):
    return public(
        node.target.id if isinstance(node, ast.AnnAssign) else node.name
        for node in body
        if isinstance(node, ast.AnnAssign | ast.FunctionDef | ast.ClassDef)
    )


@pytest.mark.parametrize("stub, module", [("__init__.pyi", _native), ("weights.pyi", _native.weights)])
def test_the_stubs_match_the_extension(stub, module):
    body = ast.parse((STUBS / stub).read_text()).body
    assert declared(body) == public(vars(module)) - {"weights"}
    for node in body:
        if isinstance(node, ast.ClassDef):
            assert declared(node.body) == public(vars(getattr(module, node.name))), node.name
