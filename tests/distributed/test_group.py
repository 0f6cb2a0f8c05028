import pytest

import steelyard as sy
from steelyard.distributed.group import launched_group


@pytest.mark.parametrize("size", ["2", "two"])
def test_half_a_launcher_s_environment_is_bad_input(size, monkeypatch):
    for name, value in {"WORLD_SIZE": size, "RANK": "0", "MASTER_ADDR": "127.0.0.1"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("MASTER_PORT", raising=False)
    with pytest.raises(sy.InputError, match="unset WORLD_SIZE"), launched_group(1):
        pass
