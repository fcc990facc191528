import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ovmem.text import filters


@pytest.mark.parametrize(
    ("rule", "text", "expected"),
    [
        ("s/a/b/", "aAa", "bAa"),
        ("s/a/b/gi", "aAa", "bbb"),
        ("s/é/e/i", "É", "e"),
        ("s/a//", "cat", "ct"),
        (r"s/(\w+)@(\w+)/$2 $1 [$&] $$1/", "me@home", "home me [me@home] $1"),
        ("s/(a)(x)?/$2|$10|$3|$0/", "a", "|a0|$3|$0"),
        ("s/b/$`$'/", "abc", "aacc"),
        (r"s/(?<word>\w)\k<word>/$<word>/g", "aabb", "ab"),
        (r"s/(.)\1/$1/", "xx", "x"),
        (r"s/a/\1\n/", "a", r"\1\n"),
        (r"s/a\/b/c\/d/", "a/b", "c/d"),
        ("s#/srv/#~/#", "/srv/x", "~/x"),
        (r"s|a\|b|c|", "a|b", "c"),
        ("s/(?<=id=)[0-9]+(?!x)/N/", "id=42", "id=N"),
        ("s/a$/b/", "a\n", "a\n"),
        ("s/^a$/b/gm", "a\r\na", "b\r\nb"),
        ("s/a.b/c/", "a\rb", "a\rb"),
        ("s/a.b/c/s", "a\nb", "c"),
        ("s/a[^]b/c/", "a\nb", "c"),
        (r"s/\w+/x/g", "项目ab", "项目x"),
        (r"s/\d/x/g", "1１", "x１"),
        (r"s/\bkey\b/x/", "的key是", "的x是"),
        (r"s/[\w-.]+/x/", "a-b.c d", "x d"),
        (r"s/[^\W\d]+/x/", "12ab项", "12x项"),
        (r"s/a\sb/x/", "a\u3000b", "x"),
        (r"s/\u{1F389}\u00e9\x41\cJ/x/u", "🎉éA\n", "x"),
        (r"s/\p{Script=Han}+/x/u", "a项目b", "axb"),
        ("s/a{,2}/x/", "aa{,2}", "ax"),
        (r"s/(?<=customer:\s*)\w+/X/g", "é customer:  acme, customer:b", "é customer:  X, customer:X"),
        (r"s/\p{Lu}/x/g", "aÉ", "ax"),
        ("s/(?<naïve>é)🎉/[$`|$<naïve>|$<other>|$']/", "项é🎉目", "项[项|é||目]目"),
        (r"s/[(]\((?:a)/$1$<x>/", "((a", "$1$<x>"),
        ("s/a*/-/g", "éaa🎉", "-é--🎉-"),
        ("s/b/x/", "\ud800b", "\ufffdx"),
        ("d/secret/i", "a SECRET", None),
        ("d/secret/", "plain", "plain"),
        ("k/^note/", "note this", "note this"),
        ("k/^note/", "other", None),
    ],
)
def test_a_rule_acts_as_it_does_in_javascript(rule, text, expected):
    assert filters.problems((rule,)) == []
    assert filters.apply((rule,), text, "user") == expected


def test_rules_run_in_order():
    assert filters.apply(("s/a/b/", "d/b/"), "a", "user") is None
    assert filters.apply(("d/b/", "s/a/b/"), "a", "user") == "b"


def test_a_rule_can_be_limited_to_one_role():
    rules = ("user:s/a/u/", "assistant:d/a/")

    assert filters.apply(rules, "a", "user") == "u"
    assert filters.apply(rules, "a", "assistant") is None


@pytest.mark.parametrize(
    "bad",
    ["", "x/a/", "s/a/b", "d/a", "d//", "d/(/", "d/a/z", "tool:d/a/", r"d/\p{Nope}/u", "d/(?i)a/"],
)
def test_a_bad_rule_lets_nothing_through_and_is_reported_by_number(bad):
    rules = ("s/a/b/", bad)

    assert filters.apply(rules, "a", "user") is None
    [problem] = filters.problems(rules)
    assert problem.startswith("Rule 2 cannot be used: ")


def test_a_bad_rule_for_one_role_does_not_stop_the_other():
    rules = ("assistant:d/(/",)

    assert filters.apply(rules, "a", "assistant") is None
    assert filters.apply(rules, "a", "user") == "a"
    assert filters.problems(rules, "user") == []
    assert filters.problems(rules, "assistant") == filters.problems(rules) != []


SYNTAX = st.lists(
    st.sampled_from([*r"\/[]^$(){}?<>|*+.-,&`'019abkuxcwWdB项", "(?<", "\\u{", "\n"]), max_size=8
)


@given(SYNTAX.map("".join), SYNTAX.map("".join), st.text(max_size=8))
def test_any_rule_either_works_or_is_reported(pattern, replacement, text):
    rules = (f"s/{pattern}/{replacement}/g",)

    result = filters.apply(rules, text, "user")

    assert (result is None) == bool(filters.problems(rules))


@given(st.text(min_size=1), st.text())
def test_an_escaped_pattern_matches_exactly_its_text(needle, text):
    rules = ("d/" + re.sub(r"([!-/:-@\[-`{-~])", r"\\\1", needle) + "/",)

    assert filters.apply(rules, text + needle, "user") is None
    assert (filters.apply(rules, text, "user") is None) == (needle in text)
