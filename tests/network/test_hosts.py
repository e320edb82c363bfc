"""What a list means. These tests only read text, and open no socket."""

from ipaddress import ip_address

import pytest

from loopcron import Agent, Loop, config
from loopcron.authoring import show
from loopcron.authoring.formats import drafting
from loopcron.errors import LoopcronError
from loopcron.loop import either
from loopcron.network.hosts import AllowList, is_public, parse_endpoint

ENTRIES = ["api.site.test", "*.wild.test", "db.test:5432", "127.0.0.1:5432", "localhost:8000"]


def parsed(world, network, more=""):
    return config.parse(f"goal = 'g'\n{more}\n[execute]\nnetwork = {network}\n", world.path)


@pytest.mark.parametrize(
    "target",
    [
        *("api.site.test:443", "api.site.test:80", "API.Site.TEST:443", "api.site.test.:443", "db.test:5432"),
        *("a.wild.test:443", "a.b.wild.test:80", "127.0.0.1:5432", "[::ffff:127.0.0.1]:5432", "[0::1]:8000"),
    ],
)
def test_a_list_names_its_hosts_however_they_are_spelt(target):
    assert AllowList(ENTRIES).names(parse_endpoint(target))


@pytest.mark.parametrize(
    "target",
    [
        *("site.test:443", "xapi.site.test:443", "a.api.site.test:443", "api.site.test.other.test:443"),
        *("wild.test:443", "notwild.test:443", "api.site.test:22", "db.test:443", "127.0.0.1:80", "127.0.0.2:5432"),
    ],
)
def test_a_list_names_no_neighbour_of_its_hosts(target):
    assert not AllowList(ENTRIES).names(parse_endpoint(target))


@pytest.mark.parametrize(
    "target",
    [
        *("other.test\0.wild.test", "other.test%00.wild.test", "other.test\n.wild.test", "a.wild.test\n", ""),
        *("a.wild.test@other.test", "other.test/.wild.test", "other.test\\.wild.test", "*.wild.test", ".wild.test"),
        *("a..wild.test", "a.wild.test..", "\u212a.wild.test", "a\u3002wild.test", "a.test:0", "a.test:65536"),
        *("127.1", "2130706433", "0x7f000001", "0177.0.0.1", "127.0.0.01", "::1", "[::1%lo]", "[127.0.0.1]"),
    ],
)
def test_an_odd_spelling_is_no_host(target):
    with pytest.raises(ValueError):
        parse_endpoint(target)


@pytest.mark.parametrize(
    "address",
    [
        *("127.0.0.1", "10.0.0.1", "172.16.0.1", "192.168.0.1", "169.254.0.1", "100.64.0.1", "0.0.0.0", "224.0.0.1"),
        *("::1", "::", "fe80::1", "fd00::1", "fec0::1", "ff0e::1", "::ffff:10.0.0.1", "::10.0.0.1"),
        *("64:ff9b::10.0.0.1", "2002:a00:1::"),
    ],
)
def test_an_address_that_is_not_public_needs_its_own_entry(address):
    assert AllowList(ENTRIES).usable([ip_address(address)], 443) == []


@pytest.mark.parametrize("address", ["11.0.0.1", "2a00::1", "64:ff9b::11.0.0.1"])
def test_other_addresses_are_public(address):
    assert is_public(ip_address(address))


@pytest.mark.parametrize(
    ("network", "said"),
    [
        ("[]", "is an empty list"),
        ("'a.test'", "or a list of hosts"),
        ("[1]", "or a list of hosts"),
        ("['https://a.test']", "not a URL"),
        ("['me:hunter2@a.test']", r"has '\.\.\.@a.test'"),
        ("['a.test/v1']", "cannot name a path"),
        ("['*']", "network = true"),
        ("['*.test']", "followed by a domain"),
        ("['a.*.test']", "only be the first part"),
        ("['bücher.test']", "xn--"),
        ("['0.0.0.0:80']", "For this machine"),
        ("['127.1']", "four plain numbers"),
    ],
)
def test_a_bad_entry_says_what_to_write(world, network, said):
    with pytest.raises(LoopcronError, match=f"`execute.network` .*{said}"):
        parsed(world, network)


def test_the_library_takes_a_list_and_tidies_it(world):
    loop = Loop("g", workspace=world.project, execute=Agent(network=["A.test.", "a.test", "[0::1]:81"]))._define()
    assert loop.stages[0].worker.network == ("a.test", "[::1]:81")
    assert loop.stages[0].worker.acts_on_world is True


def test_claude_codes_own_fetch_does_not_go_with_a_list(world):
    with pytest.raises(LoopcronError, match="would ignore the list"):
        parsed(world, "['a.test']\nagent = 'claude'\nweb = true")


@pytest.mark.parametrize(
    ("first", "second", "both"),
    [(("a",), ("b", "a"), ("a", "b")), (("a",), True, True), (False, ("a",), ("a",)), (False, False, False)],
)
def test_two_policies_together_allow_what_either_does(first, second, both):
    assert either(first, second) == both


def test_show_names_the_hosts(world):
    loop = parsed(world, "['a.test']", "checks = [{ run = 'true', network = ['b.test'] }]")
    stage = show.outline(loop, None).stages[0]
    assert "network: only a.test" in stage.worker
    assert "(network: only b.test, a.test)" in stage.gate[0].text


def test_import_asks_about_a_list():
    kept, asked = drafting.split_harmless({"goal": "g", "execute": {"network": ["a.test"]}})
    assert kept == {"goal": "g"}
    assert asked == ['execute.network = ["a.test"]']
