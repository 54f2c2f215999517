import pytest

from meshd_protocol.errors import Code, MeshError, ungrouped

FIRST, SECOND = MeshError(Code.DENIED, "first"), MeshError(Code.BUSY, "second")


def group(*errors):
    return BaseExceptionGroup("", errors)


@pytest.mark.parametrize("raised", [FIRST, group(FIRST), group(group(FIRST, SECOND), SECOND)])
def test_our_errors_leave_their_group(raised):
    with pytest.raises(MeshError) as caught, ungrouped():
        raise raised
    assert caught.value is FIRST


@pytest.mark.parametrize("other", [OSError(), KeyboardInterrupt()])
def test_a_group_with_anything_else_stays_whole(other):
    with pytest.raises(BaseExceptionGroup) as caught, ungrouped():
        raise group(FIRST, other)
    assert caught.value.exceptions == (FIRST, other)
