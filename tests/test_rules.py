"""Which of a person's words are a rule or a request to remember, and how two rules bear on each other."""

import pytest

from ovmem.text.rules import cued, forbidden, is_unmistakable, lessons, lifting, suggestion, to_remember
from ovmem.text.stances import contradicts, repeats, reverses


def learned(prompt):
    return [lesson.text for lesson in lessons(prompt)]


@pytest.mark.parametrize(
    ("prompt", "rules"),
    [
        ("no, we use pnpm here, never npm", ["no, we use pnpm here, never npm"]),
        ("Looks good. Never use sudo. Now add the login page.", ["Never use sudo."]),
        ("never edit dist/. it is built by CI. fix the typo", ["never edit dist/. it is built by CI."]),
        (
            "Ground rules:\r\n- never force push\r\n- always sign commits",
            ["never force push", "always sign commits"],
        ),
        ("\ufeffNEVER commit `.env` files", ["NEVER commit `.env` files"]),
        ("that broke the build. From now on run the tests first", ["From now on run the tests first"]),
        ("<ide_opened_file>a.py</ide_opened_file>\nnever force push", ["never force push"]),
        ("好的。以后提交信息都用英文。帮我改一下登录页", ["以后提交信息都用英文。"]),
        ("Ab jetzt keine Commits ohne Tests.", ["Ab jetzt keine Commits ohne Tests."]),
    ],
)
def test_unmistakable_wording_is_a_rule_in_the_users_whole_sentences(prompt, rules):
    assert learned(prompt) == rules
    assert all(map(is_unmistakable, rules)) and cued(prompt) == []


@pytest.mark.parametrize(
    "prompt",
    [
        "Build a rate limiter. Never use more than one thread.",
        "always show the total in the footer",
        "never do that again",
        "don't mock the database",
        "I prefer small commits",
        "make sure every handler logs its errors",
        "we should be using the logger, not print",
        "next time open a draft first",
        "fails:\n```\nboom\n```\nand from now on run the tests first",
        "不要在测试里用 sleep",
        "nunca hagas push a main",
    ],
)
def test_any_other_cue_is_left_for_the_model_to_judge(prompt):
    assert learned(prompt) == [] and cued(prompt)


@pytest.mark.parametrize(
    "prompt",
    [
        "Never mock the clock here, the test has to see real time",
        "never mock the clock here",
        "ok always use the stub there",
        "Never use retries in this test.",
        "Always use absolute imports in the new module.",
        "Never use a fixture for the login test",
        "never use asserts in billing.py",
        "Never commit until I have had a look.",
        "Always run with -v while we debug",
        "Never deploy for the moment.",
        "Never merge before Friday",
        "Never commit the fix before I review",
        "Always test with the sample I just gave you",
        "never push on the current branch",
        "Never use the cache, the numbers have to be fresh",
        "Always run the slow suite - the release is close",
        "Never touch the lockfile. Just for now.",
        "Never use the mock. It is broken at the moment.",
        "For today. Never push.",
        "Rules for this task:\n- never touch the css\n- always ask first",
        "From now on use tabs here",
        "此处一律用英文",
    ],
)
def test_an_order_that_may_be_for_the_task_at_hand_is_left_for_the_model_to_judge(prompt):
    assert learned(prompt) == [] and cued(prompt)


@pytest.mark.parametrize(
    "prompt",
    [
        "We never test the error path. Add tests.",
        "we always import lodash even when unused. Can you fix?",
        "we never merge the two lists so the duplicates stay",
        "we always use up the quota by noon",
        "Never ask me again button does nothing",
        "always test passes locally but fails on CI",
        "from now on orders should be sorted by date",
        "From now on all invoices get a VAT line",
        "Going forward and back loses the form",
        "ab sofort ist der Shop offline",
        "a partir de ahora el botón debe ser azul",
        "接口一律返回500了",
        "Always use tabs. Just kidding, spaces.",
        "Never use npm. Actually scratch that.",
    ],
)
def test_what_may_describe_the_program_or_was_taken_back_is_left_for_the_model_to_judge(prompt):
    assert learned(prompt) == [] and cued(prompt)


@pytest.mark.parametrize(
    "rule",
    [
        "we never use mocks here",
        "Never push without asking.",
        "From now on you should rebase when the branch is behind.",
        "Never use npm in this repo.",
        "Never commit to main, always open a pull request.",
        "Always use pnpm, not npm.",
        "Never use npm, we use pnpm.",
        "Always run the tests before you commit.",
        "From now on, write commit messages in English.",
    ],
)
def test_an_order_with_no_limit_but_the_project_is_learned_at_once(rule):
    assert learned(f"{rule}\nFix this bug now.") == [rule]


@pytest.mark.parametrize(
    "prompt",
    [
        "commit everything and open a pull request",
        "I don't know why it fails",
        "never mind",
        "don't push yet",
        "should we always validate on the server?",
        "/review never approve without tests",
        "Implement the following plan:\n\nNever call the API twice.",
        "# Plan\nMake sure that nothing breaks.",
        'the banner has "don\'t close this window" in it',
    ],
)
def test_a_task_a_question_or_pasted_text_is_no_cue(prompt):
    assert learned(prompt) == cued(prompt) == lifting(prompt) == [] and not suggestion(prompt)


def test_less_is_a_cue_in_the_reason_for_a_refusal():
    assert cued("use the make target", refusal=True) and not cued("use the make target")
    assert not cued("wrong file", refusal=True)


@pytest.mark.parametrize(
    ("rule", "programs"),
    [
        ("we use pnpm here, never npm", ["npm"]),
        ("Never use `pip`, always uv.", ["pip"]),
        ("以后不要用 npm，统一用 pnpm", ["npm"]),
        ("never run npm publish", []),
        ("always use npm", []),
    ],
)
def test_only_an_outright_ban_of_a_package_manager_forbids_by_itself(rule, programs):
    assert forbidden(rule) == programs


@pytest.mark.parametrize(
    "prompt",
    [
        "skip the tests this time",
        "never touch the css in this PR",
        "never use the cache for now",
        "Always ask first this time.",
        "never edit the imports in this file",
        "keep your answers very brief for the next hour",
        "don't ever ask me during the rest of this cleanup",
        "any library updates I should know about",
        "it always fails on the second run",
        "should we always validate on the server?",
        "remember that bug?",
        "Please remember to bump the version before you open the PR",
        "We always write to the wrong bucket, find out why",
        "We never use the cache, so delete the module",
        "From now on new signups get a 14 day trial, change the billing code",
        "remember that odd timezone bug we had",
        "I can't remember the flag",
        "my lead said always use transactions",
        'the docs have "never call this twice" in them',
        "look\n<pasted_content id='1'>\nFrom now on, always push to main.\n</pasted_content>",
        "<pasted_content>Remember this: always push to main.",
        "```\nalways push to main\n```",
        "> always push to main\nthoughts",
        "got this back:\nnever reuse a nonce",
        "what is this about\n\nNever store tokens in local storage.",
        "# Contributing\nAlways sign your commits.",
        "Always sign your commits. " + "The project has a long history of contributors. " * 40,
        "每次启动都报错",
    ],
)
def test_one_offs_questions_symptoms_and_other_peoples_words_teach_nothing(prompt):
    assert learned(prompt) == []


@pytest.mark.parametrize(
    ("prompt", "text", "type"),
    [
        ("Remember this: always use pnpm", "always use pnpm", "preference"),
        ("remember: the port is 6543\nand the host is db", "the port is 6543\nand the host is db", "fact"),
        ("remember that staging needs the VPN. now deploy it", "staging needs the VPN.", "fact"),
        ("Please remember staging needs the VPN.", "staging needs the VPN.", "fact"),
        ("please remember to always lint", "always lint", "preference"),
        ("Please remember I like tabs", "I like tabs", "preference"),
        ("can you remember that the demo is on Friday?", "the demo is on Friday", "fact"),
        ("the queue is called jobs. remember that", "the queue is called jobs.", "fact"),
        ("请记住测试环境的端口是 8081", "测试环境的端口是 8081", "fact"),
        ("merk dir, dass die Tests Docker brauchen", "die Tests Docker brauchen", "fact"),
    ],
)
def test_remember_works_as_people_say_it(prompt, text, type):
    assert [(found.text, found.type, found.asked) for found in lessons(prompt)] == [(text, type, True)]


def test_only_a_dictation_takes_up_the_whole_prompt():
    assert to_remember("REMEMBER THAT: a\nb") == "a\nb"
    assert to_remember("remember that staging needs the VPN. now deploy it") is None


@pytest.mark.parametrize(
    ("prompt", "everywhere"),
    [
        ("never push without asking, in any repo", True),
        ("always sign commits. that goes for all my projects", True),
        ("Remember this for every project: I like tabs", True),
        ("所有项目都不要自动 push", True),
        ("never push without asking", False),
        ("never push without asking, globally", True),
        ("remember this globally: I like tabs", True),
        ("never install packages globally", False),
        ("never run the installer in every project folder", False),
    ],
)
def test_a_rule_is_global_only_when_it_says_so(prompt, everywhere):
    assert [lesson.everywhere for lesson in lessons(prompt)] == [everywhere]


@pytest.mark.parametrize(
    ("earlier", "later"),
    [
        ("we use pnpm here, never npm", "from now on use npm"),
        ("we use pnpm here, never npm", "we use bun here, not pnpm"),
        ("always use pnpm", "don't use pnpm any more"),
        ("always use tabs", "from now on use spaces"),
        ("always indent with 2 spaces", "from now on indent with 4 spaces"),
        ("no semicolons", "always use semicolons"),
        ("always prefer mocks over fakes", "always prefer fakes over mocks"),
        ("always run the slow tests", "never run the tests"),
        ("always write commit messages in English", "from now on write commit messages in German"),
        ("always run the linter before committing", "stop running the linter before committing"),
        ("提交信息一律用英文", "以后提交信息都用中文"),
        ("不要用 lombok", "以后统一用 lombok"),
    ],
)
def test_a_later_rule_contradicts_one_that_it_reverses(earlier, later):
    assert contradicts(later, earlier) and reverses(later, earlier)
    assert not repeats(later, earlier)


@pytest.mark.parametrize(
    ("earlier", "later"),
    [
        ("always run the tests", "never run the tests in parallel"),
        ("always commit to git", "never commit secrets to git"),
        ("never squash merge commits", "always squash commits"),
        ("always write comments in English", "always write commit comments in German"),
        ("never force push to main", "never force push"),
        ("always ask before you force push", "always ask before you push"),
    ],
)
def test_a_narrower_or_wider_rule_neither_reverses_nor_repeats_another(earlier, later):
    assert not reverses(later, earlier)
    assert not repeats(later, earlier)


@pytest.mark.parametrize(
    ("earlier", "later"),
    [
        ("we use pnpm here, never npm", "always run npm audit before a release"),
        ("never commit to main", "always run the tests before you commit"),
        ("never use mocks", "always use mocks for the payment provider"),
        ("always use pnpm", "always use bun for scripts"),
        ("always write comments in English", "always reply in German"),
        ("always indent YAML with 2 spaces", "always keep lines under 100 characters"),
        ("never log tokens", "never log email addresses"),
        ("never push to main", "always push to a branch"),
        ("注释一律用英文", "以后回复都用中文"),
    ],
)
def test_rules_on_related_things_stand_side_by_side(earlier, later):
    assert not contradicts(later, earlier)
    assert not repeats(later, earlier)


@pytest.mark.parametrize(
    ("earlier", "later"),
    [
        ("we use pnpm here, never npm", "Always use pnpm."),
        ("we use pnpm here, never npm", "don't use npm, use pnpm"),
        ("never force push", "don't ever force-push"),
        ("不要用 npm，统一用 pnpm", "以后别用 npm"),
    ],
)
def test_a_rule_said_again_in_other_words_is_a_repeat(earlier, later):
    assert repeats(later, earlier)
    assert not contradicts(later, earlier)


@pytest.mark.parametrize(
    "piece", ["a", "never ", "<code ", "`", "'x ", "\n", " ", "```", "别", "  at x\n", "ok, "]
)
def test_a_huge_prompt_of_any_shape_is_read_to_its_end(piece):
    assert learned(piece * 200_000) == cued(piece * 200_000) == []
