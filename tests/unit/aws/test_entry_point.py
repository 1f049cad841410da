from services.providers import aws
from services.providers.installed import installed_provider


def test_the_aws_provider_is_found_by_its_entry_point():
    assert installed_provider("aws") is aws.connect


def test_a_third_partys_package_is_found_the_same_way(tmp_path, monkeypatch):
    (tmp_path / "tidemark_acme.py").write_text("def connect(context): ...")
    (info := tmp_path / "tidemark_acme-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: tidemark-acme\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[tidemark.providers]\nacme = tidemark_acme:connect\n")
    monkeypatch.syspath_prepend(tmp_path)

    assert installed_provider("acme").__module__ == "tidemark_acme"
