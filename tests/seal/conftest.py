from functools import partial

import pytest

from chatproof.probe.confine import Sandbox
from sealed import Sealed


@pytest.fixture(scope="module")
def sealed():
    with Sandbox() as sandbox:
        yield partial(Sealed, sandbox=sandbox)
