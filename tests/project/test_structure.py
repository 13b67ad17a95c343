"""The rules of docs/architecture.md that a search of the source can check."""

import re
from collections import Counter

import pytest

from tests.processes import ROOT, python

PACKAGE = ROOT / "src/demitasse"
SOURCES = {path.relative_to(PACKAGE).as_posix(): path.read_text("utf-8") for path in PACKAGE.rglob("*.py")}


def files_with(pattern):
    return sorted(name for name, source in SOURCES.items() if re.search(pattern, source))


def test_no_folder_has_over_16_modules():
    modules = (path for folder in ("src", "tests", "benchmarks") for path in (ROOT / folder).rglob("*.py"))
    assert max(Counter(path.parent for path in modules).values()) <= 16


def test_no_file_is_a_link():
    """A clone on Windows has a line of text in a link's place."""
    assert [path for path in PACKAGE.rglob("*") if path.is_symlink()] == []
    assert all(path.read_bytes() == (ROOT / "examples" / path.name).read_bytes() for path in PACKAGE.glob("web/*.*g"))


def test_one_module_has_pytorchs_private_names():
    attributes = r"\._(parameters|buffers|modules|(for|back)ward_(pre_)?hooks|is_zerotensor|version|current_level)\b"
    assert files_with(rf"\btorch(\.\w+)*\._[A-Za-z]|from torch\S* import _|{attributes}") == [
        "_support/torch_private.py"
    ]


def test_kernels_have_one_autograd_function():
    """The other is for a program's own Python layers."""
    assert files_with(r"class \w+\(torch.autograd.Function\)") == ["caffe/python_layer.py", "ops/operation.py"]


def test_convolution_has_one_reference():
    assert files_with(r"F\.conv") == ["ops/nets/convolution.py"]


def test_only_the_packages_own_names_are_imported_by_a_string():
    assert files_with(r"import_module\(") == ["__init__.py", "_support/extras.py"]


@pytest.mark.slow
def test_without_programs_every_test_of_fusion_fails():
    arguments = ["-q", "--tb=no", "-rp", "-p", "no:cacheprovider", "--without-programs", "tests/net/fusion"]
    printed = python("-c", f"import pytest; pytest.main({arguments})")
    assert re.match(r"\d{3} failed in ", printed.splitlines()[-1]), printed[-3000:]
