"""The parts that decide without any I/O."""

import pytest

from walcache._backoff import MAX_OUTDATED, MAX_UNREAD, TRIAL_EVERY, Backoff
from walcache._entries import Dependency
from walcache._freshness import parse_fresh_key
from walcache._plans import parse_plan
from walcache._positions import Change, Positions

PLAN = '{"format": 1, "catalog": "c", "tables": ["t"], "ttl_ms": 9, "times": [1, -1]}'


def test_values_that_never_recur_get_only_trials():
    backoff = Backoff()
    for _ in range(MAX_UNREAD):
        assert backoff.admits(False, 0)
        backoff.stored()
    assert sum(backoff.admits(False, 0) for _ in range(4 * TRIAL_EVERY)) == 4
    assert backoff.admits(True, 0)
    backoff.hit()
    assert backoff.admits(False, 0)


def test_entries_that_keep_being_outdated_pause_for_longer_each_time():
    backoff, now = Backoff(), 0
    for _ in range(2 * MAX_OUTDATED):
        backoff.outdated("one change", now)
    assert backoff.admits(True, now)
    backoff.hit()
    for pause in 1, 2, 4, 8, 8:
        for stamps in range(MAX_OUTDATED):
            backoff.outdated(stamps, now)
        now += pause
        assert (backoff.admits(True, now - 0.1), backoff.admits(True, now)) == (False, True)


@pytest.mark.parametrize(
    ("scores", "survives"),
    [
        ([b"32", b"5", None], True),
        ([b"40", b"16", b"16"], True),
        ([b"31", b"5", None], False),
        ([None, b"5", None], False),
        ([b"32", None, None], False),
        ([b"32", b"17", None], False),
        ([b"32", b"5", b"17"], False),
        (Exception("NOPERM"), False),
    ],
)
def test_marks_must_lie_inside_the_span_and_be_no_newer_than_the_entry(scores, survives):
    fresh = parse_fresh_key(b"1 7 m 99 731 e 20 c")
    table = Dependency(fresh.generation, 16, ["from:customer", "3f1c"])
    assert table.may_survive(fresh)
    assert table.survives(fresh, scores) == survives
    for other in {"marks": None}, {"stamp": 33}, {"generation": "7 m 731 earlier"}:
        assert not table._replace(**other).may_survive(fresh)


def test_a_damaged_or_foreign_plan_is_none():
    assert parse_plan(PLAN.encode(), "c")
    assert not parse_plan(PLAN.encode(), "another")
    for old, new in ('"format": 1', '"format": 2'), ('["t"]', "[]"), ("times", "other"), ("9", '"9"'), ("}", ""):
        assert not parse_plan(PLAN.replace(old, new).encode(), "c")


def test_only_the_values_that_a_plan_lists_are_searched_for_the_clock():
    plan, plain = parse_plan(PLAN.encode(), "c"), [(0, "nowhere"), (0, "now")]
    assert not plan.names_the_clock(plain, plain)
    for text in "NOW", "today 10:00", "{n\\ow}", '[yester"d"ay,)':
        assert plan.names_the_clock([(0, text)], plain)
        assert plan.names_the_clock(plain, [(0, text)])
    assert plan.names_the_clock([(0, None), (1184, "now")], plain)
    assert plan.names_the_clock([], plain)


def test_a_token_serves_only_reads_that_arrived_before_its_question():
    positions = Positions()
    token = positions.answered("m 10 20 a", sent=5)
    assert (token.position, positions.token(5, 0), positions.token(5.1, 0)) == (0x10, token, None)
    assert (positions.token(6, 1), positions.token(6.1, 1)) == (token, None)
    positions.note(Change.ROWS, 5.5)
    assert positions.token(6, 1) is None


def test_after_a_write_of_our_own_no_token_is_below_the_insert_position():
    positions = Positions()
    positions.note(Change.ROWS, 2)
    # The first question was sent before the write, so the second has to cover it.
    answers = [("m 10 20 a", 1), ("m 10 30 b", 3), ("m 11 40 c", 4), ("m 50 60 d", 5), ("new 1 2 d", 6)]
    assert [positions.answered(*answer).position for answer in answers] == [0x20, 0x30, 0x30, 0x50, 1]


def test_while_nothing_commits_the_first_insert_position_serves():
    positions = Positions()
    answers = [("m 10 10 a", 1), ("m 30 40 a", 2), ("m 30 40 b", 3)]
    assert [positions.answered(*answer).position for answer in answers] == [0x10, 0x10, 0x30]


def test_a_change_of_the_catalog_sets_a_barrier():
    positions = Positions()
    positions.answered("m 10 20 a", 1)
    positions.note(Change.CATALOG, 2)
    assert (positions.barrier, positions.token(0, 0)) == (None, None)
    positions.answered("m 10 30 b", 3)
    positions.answered("m 40 50 c", 4)
    assert positions.barrier == ("m", 0x30)
