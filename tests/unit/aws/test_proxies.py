"""The SDK reads NO_PROXY as the Kubernetes client does. Nothing is contacted."""

import os

import pytest
from botocore import utils

from services.providers.aws.sdk import open_sdk


@pytest.mark.parametrize(("no_proxy", "is_proxied"), [("10.0.0.0/8", False), ("fd00::/8", True)])
async def test_a_cidr_in_no_proxy_covers_an_endpoint(monkeypatch, no_proxy, is_proxied):
    environment = {
        "HTTPS_PROXY": "http://127.0.0.1:1",
        "NO_PROXY": no_proxy,
        "AWS_ENDPOINT_URL": "http://127.0.0.1:1",
        "AWS_REGION": "eu-west-1",
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }
    monkeypatch.setattr(os, "environ", environment)

    async with open_sdk():
        assert bool(utils.get_environ_proxies("https://10.1.2.3")) == is_proxied
