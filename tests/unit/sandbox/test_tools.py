import pytest
import rattler
from rattler.exceptions import SolverError

from services.common.errors import SetupError
from services.sandbox import tools
from tests.fakes.programs import find_program


@pytest.fixture(autouse=True)
def bare_machine(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("TIDEMARK_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(tools, "SYSTEM_FOLDERS", ())


def test_a_copy_on_path_wins_and_nothing_is_installed(tmp_path):
    (tmp_path / "etcd").touch(mode=0o755)

    assert tools.find_tool("etcd") == tmp_path / "etcd"
    assert not (tmp_path / "cache").exists()


def test_a_platform_with_no_build_is_told_what_to_put_on_path(monkeypatch):
    async def no_candidates(*_, **__):
        raise SolverError("No candidates were found")

    monkeypatch.setattr(rattler, "solve", no_candidates)

    with pytest.raises(SetupError, match=r"has no build of .* Put kube-apiserver, kube-scheduler"):
        tools.find_tool("kube-scheduler")


def test_an_install_that_was_cut_short_is_done_again_but_a_whole_one_is_not(tmp_path, monkeypatch):
    (tmp_path / "cache/etcd/half").mkdir(parents=True)
    installs = []
    monkeypatch.setattr(tools, "_install_conda", lambda *given: installs.append(given[-1].mkdir()))

    tools.find_tool("etcd")
    tools.find_tool("etcd")

    assert len(installs) == 1
    assert not (tmp_path / "cache/etcd/half").exists()


def test_without_apt_the_user_is_told_how_to_get_nats():
    with pytest.raises(SetupError, match="package manager"):
        find_program("nats-server")
