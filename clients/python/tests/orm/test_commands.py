import io

import pytest
from django.conf import settings
from django.core import checks
from django.core.management import CommandError, call_command
from django.test import override_settings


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
    ],
)
def test_a_bad_setting_is_found(given, words):
    with override_settings(WALCACHE=given):
        assert words in problems()["walcache.E001"]


def test_a_misplaced_middleware_is_found():
    ours, *others = settings.MIDDLEWARE
    for middleware, found in (
        ([ours, *others], set()),
        (others, {"walcache.W002"}),
        ([*others, ours], {"walcache.W003"}),
    ):
        with override_settings(MIDDLEWARE=middleware):
            assert problems().keys() == found


def test_the_configuration_follows_the_models():
    assert call_command("walcache_config", "library.Author", "library.Book", "sessions", stdout=io.StringIO()) == (
        '[tables.library_author]\nlookups = ["name"]\nlists = ["mentor_id"]\n\n'
        '[tables.library_book]\nlists = ["author_id", "editor_id"]\n\n'
        "[tables.library_book_tags]\n\n"
        "[tables.django_session]\nhash_key = true\n"
    )
    with pytest.raises(CommandError, match="libary"):
        call_command("walcache_config", "libary")
