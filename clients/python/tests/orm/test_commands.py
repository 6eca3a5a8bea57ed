import io
import re

import pytest
from django.conf import settings
from django.core import checks
from django.core.management import CommandError, call_command
from django.test import override_settings
from sandbox import WALCACHE


def problems():
    return {message.id: message.msg for message in checks.run_checks() if message.id.startswith("walcache")}


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ("redis://cache", "must be a dict"),
        ({"URL": "redis://cache"}, "'URL' is unknown"),
        ({"REDIS": "cache:6379"}, "redis://"),
        ({"DATABASE": "replica"}, "alias"),
        ({"LOCAL": "64MB"}, "number of bytes"),
        ({"ALLOW_STALE": "1s"}, "number of seconds"),
    ],
)
def test_a_bad_setting_is_found(given, words):
    with override_settings(WALCACHE=given):
        assert words in problems()["walcache.E001"]


def test_a_missing_middleware_is_found():
    assert not problems()
    with override_settings(MIDDLEWARE=settings.MIDDLEWARE[1:]):
        assert problems().keys() == {"walcache.W002"}


def test_the_configuration_is_what_init_proposes_and_lets_no_secret_out(site):
    config = call_command("walcache_config", "auth.User", "sessions", walcache=WALCACHE, stdout=io.StringIO())
    assert re.findall(r"(?m)^\[tables\.(.*)\]", config) == [
        "auth_user",
        "auth_user_groups",
        "auth_user_user_permissions",
        "django_session",
    ]
    assert 'exclude = ["password"]' in config
    assert "hash_key = true" in config
    for arguments, words in (["libary"], "libary"), (["auth", "--walcache=/nowhere"], "install the daemon"):
        with pytest.raises(CommandError, match=words):
            call_command("walcache_config", *arguments)
