"""Secrets are built at run time, so that the repository holds nothing that a scanner would report."""

import base64
import hashlib
import json
import random
import string
import tracemalloc
import uuid

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import masking as corpora
from ovmem.text import masking
from ovmem.text.masking import MARKER, mask, scan, secrets_in

ALNUM = string.ascii_letters + string.digits
HEX = "0123456789abcdef"
COMMIT = hashlib.sha1(b"commit").hexdigest()
SHA256 = hashlib.sha256(b"file").hexdigest()
UUID = str(uuid.uuid5(uuid.NAMESPACE_DNS, "example.com"))


def noise(length, alphabet=ALNUM):
    return "".join(random.Random(length).choices(alphabet, k=length))


def b64(text):
    return base64.urlsafe_b64encode(text.encode()).decode().rstrip("=")


TOKENS = {
    "anthropic": "sk-ant-api03-" + noise(95, ALNUM + "-_") + "AA",
    "openai": "sk-" + noise(48),
    "openai project": "sk-proj-" + noise(120, ALNUM + "-_") + "A",
    "deepseek": "sk-" + noise(32, HEX),
    "hugging face": "hf_" + noise(34, string.ascii_letters),
    "github": "ghp_" + noise(36),
    "github fine-grained": "github_pat_" + noise(22) + "_" + noise(59),
    "gitlab": "glpat-" + noise(20),
    "npm": "npm_" + noise(36),
    "pypi": "pypi-Ag" + noise(90),
    "aws": "AKIA" + noise(16, string.ascii_uppercase + "234567"),
    "google": "AIza" + noise(35),
    "azure": noise(3) + "8Q~" + noise(34),
    "alibaba": "LTAI" + noise(20),
    "volcengine": "AKLT" + noise(43),
    "digitalocean": "dop_v1_" + noise(64, HEX),
    "vault": "hvs." + noise(90),
    "stripe": "sk_live_" + noise(24),
    "sendgrid": "SG." + noise(22) + "." + noise(43),
    "slack": "xoxb-" + noise(12, string.digits) + "-" + noise(24),
    "telegram": noise(10, "123456789") + ":AA" + noise(33),
    "unlisted provider": "acme_live_" + noise(40),
    "jwt": ".".join([b64('{"alg":"HS256"}'), b64('{"sub":"alice"}'), noise(43)]),
    "openviking": ".".join([b64("acme"), b64("alice"), b64(noise(64, HEX))]),
}
PASSWORD = noise(9) + "7!x"


@pytest.mark.parametrize("provider", TOKENS)
@pytest.mark.parametrize(
    "frame", ["{}", "try {}.", '["{}"]', "用{}登录", "a\\n{}\\nb", "https://h.io/?q={}&p=1"]
)
def test_a_providers_token_is_masked_wherever_it_stands(provider, frame):
    assert mask(frame.format(TOKENS[provider])) == frame.format(MARKER)


@pytest.mark.parametrize(
    "frame",
    [
        "postgres://app:@@@@db.internal:5432/shop",
        "redis://:@@@@cache:6379",
        "Authorization: Bearer @@@",
        '{"authorization": "Basic @@@"}',
        "curl -H 'X-API-Key: @@@' https://h.io",
        "curl -s -u admin:@@@ https://h.io",
        "Cookie: @@@",
        "DB_PASSWORD=@@@\r\nPORT=5432",
        "export PGPASSWORD='@@@' && psql",
        "SECRET_KEY_BASE=@@@",
        "AWS_SECRET_ACCESS_KEY = @@@",
        "ENV SERVICE_API_KEY @@@",
        '{"user": "bob", "clientSecret": "@@@", "port": 1}',
        '"{\\"password\\": \\"@@@\\"}"',
        "db:\n  password: @@@\n  host: db",
        "- name: DB_PASSWORD\n  value: @@@",
        'connect(host="db", password="@@@")',
        'password: str = "@@@"',
        'os.environ["API_TOKEN"] = "@@@"',
        "Server=db;Pwd=@@@;Database=shop",
        "https://h.io/cb?access_token=@@@&state=1",
        "<password>@@@</password>",
        "deploy --token @@@ --fast",
        "mysql -u root -p@@@ shop",
        "sshpass -p '@@@' ssh host",
        "CREATE USER bob IDENTIFIED BY '@@@';",
        "**Password:** @@@",
        "My password is @@@.",
        "THE PASSWORD IS @@@",
        "the password for the staging database is @@@, by the way",
        "I changed the admin password to @@@ yesterday",
        "log in as bob with password @@@ and look",
        "the API key is `@@@`",
        "数据库密码是@@@，请记住",
        "密码：@@@",
        "把密码改成 @@@ 吧",
        "我的密钥为“@@@”",
        "user admin, pwd @@@",
        "log in with admin / @@@",
        "Passwort: @@@",
    ],
)
def test_only_the_secret_is_masked_in_a_place_that_announces_one(frame):
    secret = f"sid={PASSWORD}" if frame.startswith("Cookie") else PASSWORD

    assert mask(frame.replace("@@@", secret, 1)) == frame.replace("@@@", MARKER, 1)


@pytest.mark.parametrize(
    ("frame", "secret"),
    [
        ("my password is {}", "sword" + "fish"),
        ("The wifi password is {} and the room is 4.", "hunter" + "2"),
        ('the passphrase is "{}"', "correct horse " + "battery staple"),
        ("POSTGRES_PASSWORD={}", "super" + "secret"),
        ("password: {}", "sword" + "fish"),
        ("PASSWORD={} make", "päss" + "wörd1"),
        ("the password is {} please use it", "correct-horse-" + "battery-staple"),
        ("The root password is {} ok", "S3cret" + "(x)9"),
        ("use {} as the password", "hunter" + "2x"),
        ("服务器密码是{}请保密", "qwerty" + "uiop"),
        ("API_KEY: {}", string.ascii_lowercase),
        ("DB_PASSWORD={}", "butter" + "fly"),
        ("PASSWORD_ADMIN={}", "butter" + "fly"),
        ("DB_PASSWORD={}\r\nPORT=1", "'a(b\"c`;$}."),
        ("DB_PASSWORD={} # old", "k9$ Qx!2"),
        ("API_KEY_OPENWEATHER={}", noise(32, HEX)),
        ("| Password | {} |", "butter" + "fly"),
        ("| User | Password |\n|---|---|\n| bob | {} |", "butter" + "fly"),
        ("define('DB_PASSWORD', '{}');", "butter" + "fly"),
        ("root:{}@tcp(127.0.0.1:3306)/shop", "p@ss" + "w0rd"),
        ("db:\n  password: |\n    {}\n  host: db", "butter\n    fly"),
        ("password:\u00a0{}", "butter" + "fly"),
        ("パスワード：{}", "butter" + "fly"),
        ("Das Passwort ist {}.", "sonnen" + "blume"),
        ("my PIN is {}", "48" + "21"),
        ("密码是{}", "123" + "456"),
        ("密码是“{}”", "芝麻" + "开门"),
        ("amqp://bob:{}@mq/vhost", "p@ss" + "w0rd"),
        ("amqp://bob:{}@mq/vhost", "pa/ss" + "w0rd"),
        ("https://{}@git.corp/a.git", noise(40, HEX)),
        ('"root_api_key": "{}"', SHA256),
        ("ARK_API_KEY={}", UUID),
        ("the key is {}", noise(32)),
        ("https://hooks.slack.com/services/{}", "T0001/B0001/" + noise(24)),
    ],
)
def test_a_secret_of_unusual_form_is_masked_whole(frame, secret):
    assert mask(frame.format(secret)) == frame.format(MARKER)


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\\n", " ", "\n  12\t"])
@pytest.mark.parametrize("whole", [True, False])
def test_a_private_key_is_masked_even_when_escaped_or_cut_short(line_end, whole):
    kind = "RSA PRIVATE KEY"
    lines = [f"-----BEGIN {kind}-----", noise(64), noise(63)] + ["abc=", f"-----END {kind}-----"] * whole

    assert mask(f"see {line_end.join(lines)} (ssh)") == f"see {MARKER} (ssh)"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a <private>one\ntwo</private> b <PRIVATE>three</Private> c", "a # b # c"),
        ("a <private>one <private>two</private> three</private> b", "a # b"),
        ("a <private>never closed", "a #"),
        ("a </private> b", "a </private> b"),
        ("note<private>never closed", "note#"),
        ("std::unique_ptr<Private> d; int n;", "std::unique_ptr<Private> d; int n;"),
        ("Ptr<Private> d; <private>x</private> y", "Ptr<Private> d; # y"),
        ("wrap it in `<private>` tags", "wrap it in `<private>` tags"),
        ("paste your <private key> here", "paste your <private key> here"),
    ],
)
def test_private_elements_are_masked(text, expected):
    assert mask(text) == expected.replace("#", MARKER)


@pytest.mark.parametrize(
    "text",
    [
        "the password reset flow is slow",
        "the token is stored in Redis",
        "The password is wrong.",
        "the password is hashed with bcrypt",
        "The password is bcrypt-hashed.",
        "the password is at least 12 characters",
        "Password: must be long",
        "the API key is in 1Password",
        "the secret is rotated every 90 days",
        "send the password to bob2@example.com",
        "pin is 3.11.2, and tiktoken==0.12.0",
        "密码是用 bcrypt 加密的，密码至少 8 位",
        "密码是错误的",
        "password = read_password()",
        "password = self.config.password",
        'password = os.environ["DB_PASSWORD"]',
        'password = input("Password: ").strip("x")',
        "connect(user=user, password=password)",
        "def login(password: str, token: Optional[str] = None):",
        "const token = await getToken();",
        "API_KEY=process.env.API_KEY",
        "DB_PASSWORD=${DB_PASSWORD} TOKEN=$(cat file) SECRET=<fill in> API_KEY=your-key-here",
        "postgres://app:${PASSWORD}@db/shop",
        "Authorization: Bearer $TOKEN",
        'headers = {"Authorization": f"Bearer {token}"}',
        "Authorization: required for every route",
        "max_tokens=4096 token_url=https://h.io/token PASSWORD_FILE=/run/secrets/db PWD=/home/me2",
        '{"key": "user_profile_settings_v2", "token": "identifier", "author": "R2-D2 Artoo"}',
        "http://localhost:3000/@vite/client and ssh://git@git.corp:2222/a.git",
        "http://[::1]:8080/@vite/client",
        "sha256 is the password hash",
        "docker run -u 1000:1000 -p 8080:80 mysql",
        "pip install scikit-learn; use task-runner-configuration-for-production",
        "sk-learn-is-not-what-we-call-it npm_config_legacy_peer_deps=true",
        "test_password_reset_sends_one_email_to_user_2 PASSED",
        "test_ShouldReturn404WhenTheUserIsNotFoundInDb",
        "GOOGLE_APPLICATION_CREDENTIALS=service-account.json",
        'existingSecret: "postgres-auth"',
        "docker run --name mysql -p3306:3306 mysql:8",
        "--- PASS: TestName (0.00s)",
        "userPrivateKey: Uint8Array",
        "git push -u origin feature123",
        "toolu_01" + noise(22),
        f"commit {COMMIT}, request {UUID}, sha256:{SHA256}, cache_key={SHA256}, build_{COMMIT}",
        f"the key is {UUID}",
        '"integrity": "sha512-' + base64.b64encode(hashlib.sha512(b"x").digest()).decode() + '"',
        "a PEM file starts with -----BEGIN PRIVATE KEY----- and ends alike",
        "Đ 项目 🎉 \u2028 \x00",
    ],
)
def test_code_ids_and_ordinary_sentences_stay_whole(text):
    assert mask(text) == text


def test_no_clean_line_of_the_tuning_corpus_is_spoiled():
    assert [text for text, _ in corpora.samples("clean-tuning") if mask(text) != text] == []


def test_at_most_two_in_a_hundred_secrets_of_the_tuning_corpus_leak():
    samples = list(corpora.samples("secrets-tuning"))[::2]

    assert sum(corpora.leaks(*sample) for sample in samples) <= 0.02 * len(samples)


def test_at_most_two_in_a_thousand_random_passwords_leak_from_an_env_file():
    assert len(corpora.leaked_env_lines(3000, corpora.PRINTABLE)) <= 6


def test_a_key_beside_a_commit_id_and_a_uuid_is_the_only_thing_masked():
    frame = f"{COMMIT} {{}} {UUID}"

    assert mask(frame.format(TOKENS["github"])) == frame.format(MARKER)


def test_a_configured_key_is_masked_whatever_its_shape():
    assert (
        mask(f"Invalid key x{SHA256}x (a.*b1)", [SHA256, "a.*b1", ""]) == f"Invalid key x{MARKER}x ({MARKER})"
    )


def test_a_stand_in_key_does_not_take_a_word_out_of_memories():
    assert mask("run the test", ["test"]) == "run the test"


@pytest.mark.parametrize(
    ("prompt", "reply", "expected"),
    [
        ("DB_PASSWORD=monkey", "Monkey is weak, so monkeypatch `monkey`.", "# is weak, so monkeypatch `#`."),
        ("my PIN is 4821", "4821 is set, on port 48210", "# is set, on port 48210"),
        ("密码是hunter2", "已使用hunter2登录", "已使用#登录"),
        ("POSTGRES_PASSWORD=postgres", "postgres is up", "postgres is up"),
        ("<private>I have diabetes</private>", "I have noted the diabetes.", "I have noted the #."),
        (
            "<private>My sister Anna Berg lives at 12 Elm Street, and the build is hers.</private>",
            "The build is fixed. I wrote to Anna at 12 elm street.",
            "The build is fixed. I wrote to # at #.",
        ),
        ("<private>call my sister anna about the flat on friday</private>", "Call Anna.", "Call #."),
        ("<private>我住在朝阳区建国路</private>", "好的，寄到朝阳区建国路。", "好的，寄到#。"),
    ],
)
def test_what_a_prompt_hid_is_masked_when_the_reply_repeats_it(prompt, reply, expected):
    assert mask(reply, secrets_in(prompt)) == expected.replace("#", MARKER)


def test_a_value_is_masked_wherever_else_the_same_text_has_it():
    assert scan("is monkey weak? DB_PASSWORD=monkey") == (
        f"is {MARKER} weak? DB_PASSWORD={MARKER}",
        {"monkey"},
    )


def test_masked_json_is_still_json():
    masked = mask(json.dumps({"password": 'a"b' + PASSWORD, "note": f"x\n{TOKENS['aws']}\ny"}))

    assert json.loads(masked) == {"password": MARKER, "note": f"x\n{MARKER}\ny"}


def test_a_long_secret_is_masked_to_its_end():
    assert mask(f"TOKEN={noise(5000)} next") == f"TOKEN={MARKER} next"


@pytest.mark.parametrize("shift", range(0, 60, 7))
def test_a_secret_is_masked_wherever_a_long_text_is_divided(monkeypatch, shift):
    monkeypatch.setattr(masking, "WINDOW_CHARS", 100)
    monkeypatch.setattr(masking, "MARGIN_CHARS", 40)
    frame = "." * shift + " so DB_PASSWORD={} and then {} too" * 5

    assert mask(frame.format(*[PASSWORD, TOKENS["openai project"]] * 5)) == frame.format(*[MARKER] * 10)


def test_masking_a_huge_line_with_an_emoji_takes_about_one_more_copy_of_it():
    text = f"🎉 {TOKENS['github']} " + "word " * 800_000
    tracemalloc.start()
    try:
        masked, peak = mask(text), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

    assert masked.startswith(f"🎉 {MARKER} word")
    assert peak < 2 * 4 * len(text)


def test_hundreds_of_known_secrets_are_all_masked():
    secrets = [f"pin{number}" for number in range(100, 400)]

    assert mask(" ".join([*secrets, "spin100"]), secrets) == f"{MARKER} " * 300 + "spin100"


def test_a_lone_surrogate_becomes_the_replacement_character():
    assert mask("a\ud800b 🎉") == "a\ufffdb 🎉"


PIECES = st.sampled_from(
    [
        *TOKENS.values(),
        *(
            PASSWORD,
            MARKER,
            "password",
            "TOKEN",
            " is ",
            "Authorization: ",
            "Bearer ",
            "密码",
            "mysql -p",
            "x",
        ),
        *("<private>", "</private>", "://", "\\n", "\ud83d", *"=:\"'` \n@-_.&[]"),
    ]
)


@given(st.lists(PIECES | st.text(max_size=4), max_size=12).map("".join), st.lists(PIECES, max_size=2))
def test_any_text_can_be_masked_and_masking_twice_changes_nothing(text, secrets):
    masked = mask(text, secrets)

    assert mask(masked, secrets) == masked
    assert masked.encode().decode() == masked


@given(st.text(), st.sampled_from(list(TOKENS.values())), st.text())
def test_a_token_is_masked_whatever_surrounds_it(before, token, after):
    assert token[-12:] not in mask(f"{before} {token} {after}")


@pytest.mark.parametrize("password", ["Tr0ub4dor&3", "Xk9$vq2Lp", "hunter2x"])
@pytest.mark.parametrize("call", ['server.login("bob", "{}")', "get(url, auth=(user, '{}'))"])
def test_a_password_in_a_call_that_logs_in_is_masked(call, password):
    assert mask(call.format(password)) == call.format(MARKER)


@pytest.mark.parametrize(
    "code",
    ["\x1b[31m", "\x1b[1;38;5;196m", "\x1b[2K\x1b(B", r"\u001b[0m", r"\033[32m", "^[[0m", "\0", "\u200b"],
)
@pytest.mark.parametrize(
    "frame",
    [
        "{c}ghp_{a}{b}{c} ok",
        "token{c}ghp_{a}{b}",
        "{c}ghp_{c}{a}{c}{b} ok",  # As grep shows a match.
        "{c}DB_PASSWORD{c}={c}{a}{c}{b}{c}",
        '{c}"password"{c}: {c}"{a}{b}"{c},',
        "postgres://app:{c}{a}{b}{c}@db/shop",
    ],
)
def test_a_colour_code_hides_no_secret(frame, code):
    a, b = "a1B2c3D4e5F6g7H8i9", "J0k1L2m3N4o5P6q7R8"

    masked = mask(frame.format(a=a, b=b, c=code))

    assert a not in masked and b not in masked and masked.count(MARKER) == 1


def test_colour_codes_stay_where_there_is_no_secret():
    text = "\x1b[1mPassword:\x1b[0m \x1b[31mrequired\x1b[0m, ghp_\x1b[0m is a prefix"

    assert mask(text) == text


@pytest.mark.parametrize(
    "frame",
    [
        "echo {} | docker login -u ci --password-stdin registry.example.com",
        'echo -n "{}" | helm registry login example.com --password-stdin',
        "printf '%s' '{}' | gh auth login --with-token",
        "echo '{}' | sudo -S apt install jq",
        "echo {} | sudo -kS true",
        "echo {} | sudo passwd --stdin deploy",
        "echo {} | gh secret set DEPLOY",
        "echo {} | npx wrangler secret put STRIPE",
        "echo {} | vercel env add DB_PASSWORD production",
        "echo -n {} | gcloud secrets create db --data-file=-",
        "echo {} | gpg --batch --passphrase-fd 0 -d backup.gpg",
        "echo {} | vault login -",
        "echo {} | kinit ada",
        "echo {} \\\n  | gh auth login --with-token",
        "echo {} | \\\n  helm registry login example.com --password-stdin",
        'docker login -u ci --password-stdin <<< "{}"',
        "gh auth login --with-token <<EOF\n{}\nEOF",
        '["mysql", "-uroot", "-p{}", "shop"]',
        "subprocess.run(['mysqldump', '-h', host, '-u', 'root', '-p{}'])",
        'test: ["CMD", "mysqladmin", "ping", "-p{}"]',
        '{{"command": "mysql", "args": ["-p{}"]}}',
        r"[\"mariadb\",\"-p{}\"]",
        '[\n  "mysql",\n  "-p{}",\n]',
        "command:\n  - mysql\n  - -uroot\n  - -p{}\n",
        "mysql -u root \\\n  -p{} shop",
        '["sshpass", "-p", "{}", "ssh", "db"]',
        '["docker", "login", "-u", "ci", "-p", "{}"]',
        '["redis-cli", "-a", "{}", "ping"]',
        '["curl", "-u", "ada:{}", url]',
        '["deploy", "--password", "{}"]',
        "args:\n  - --db-password\n  - {}\n",
        "7z x -p{} backup.7z",
        "cat <<EOF | docker login -u ci --password-stdin\n{}\nEOF",
        "curl --proxy-user ada:{} example.com",
        "http -a ada:{} example.com",
    ],
)
@pytest.mark.parametrize("secret", ["marigold", "Walnut42!", "Xq7vLm29tzKp4w"])
def test_a_secret_that_a_command_is_handed_is_masked(frame, secret):
    assert mask(frame.format(secret)) == frame.format(MARKER)


@pytest.mark.parametrize(
    "frame",
    [
        '["sqlcmd", "-U", "sa", "-P", "{}"]',
        "zip -P {} backup.zip notes",
        "echo -n '{}' | base64",
        "ssh-keygen -t ed25519 -N {} -f deploy",
    ],
)
@pytest.mark.parametrize("secret", ["Walnut42!", "Xq7vLm29tzKp4w"])
def test_what_looks_like_a_password_is_masked_in_a_command_that_takes_one(frame, secret):
    assert mask(frame.format(secret)) == frame.format(MARKER)


@pytest.mark.parametrize(
    "frame",
    [
        "curl -b 'sid={}' https://example.com/me",
        'curl -sS https://example.com --cookie "theme=dark; session={}; lang=en"',
        "curl https://example.com \\\n  -H 'accept: */*' \\\n  -b '_ga=GA1.2.3; auth={}' \\\n  --compressed",
        "curl -sb sid={} example.com",
        "curl example.com \\\r\n -b 'sid={}'",
        'curl "example.com" ^\n  -b ^"sid={}^"',
        "curl -b 'consent={{\"a\":1}}; sid={}' example.com",
        "https://cdn.example.com/v.m3u8?hdnts=exp=17~acl=/*~hmac={}",
        r"curl https://example.com/x\?Expires\=1\&Signature\={}",
        '["curl", "--cookie", "sid={}", url]',
        "wget --header 'Cookie: sid={}; lang=en' example.com",
        "https://b.s3.amazonaws.com/a.png?X-Amz-Expires=60&X-Amz-Signature={}&x-id=GetObject",
        "https://storage.googleapis.com/b/o?X-Goog-Signature={}",
        "https://a.blob.core.windows.net/c?sv=2022-11-02&sig={}%3D",
        "https://d1.cloudfront.net/v.mp4?Expires=1&amp;Signature={}&amp;Key-Pair-Id=K2",
        r'"https://cdn.example.com/a?ex=1\u0026hm={}"',
        "https://img.example.com/a.jpg?w=100&s={}",
        'args = ["-uroot", "-pXq7vLm2{}"]',
        'requests.get(url, cookies={{"theme": "dark", "sessionid": "{}"}})',
        "https://example.com/out?to=https%3A%2F%2Fcdn.example.com%2Fa%3Fsig%3D{}",
        "https://app.azurewebsites.net/api/run?code={}==",
    ],
)
def test_a_cookie_and_a_urls_signature_are_masked(frame):
    masked = mask(frame.format(secret := COMMIT[:32]))

    assert secret[:8] not in masked and secret[-8:] not in masked and masked.count(MARKER) == 1


@pytest.mark.parametrize(
    "text",
    [
        'echo "$TOKEN" | docker login --password-stdin',
        "echo ${{ secrets.PAT }} | gh auth login --with-token",
        'echo "wrong password" | grep password',
        "echo hello | sudo tee /etc/motd",
        "echo -n username | base64",
        "cat <<EOF | kubectl apply -f -\napiVersion: v1\nEOF",
        "https://example.com/cart?code=SUMMER10",
        "echo production | vercel env add NODE_ENV",
        "curl -b cookies.txt -c cookies.txt example.com",
        'curl -b "theme=dark" -b "sid=$SESSION_ID" example.com',
        "https://example.com/?s=how+to+sign+a+request&design=responsive-grid-layout",
        "https://example.com/a?X-Amz-Signature=<signature>",
        '["mysql", "-u", user, "-p", "-h", host]',
        '["mysql", "-p" + password, f"-p{password}"]',
        '["gcc", "-pthread", "-pedantic-errors"], ["find", "-print0"], ["ssh", "-p2222"]',
        'parser.add_argument("--password", "-p", help="The password")',
        "All tests pass: `bun test`, and types pass: `tsc`. **✓ PASS: `lstatSync` is imported",
        "fetch(url, { headers: { Authorization: `Bearer ${API_KEY}` } })",
        '["--token", token, "--password-file", "creds"]',
    ],
)
def test_a_command_without_a_secret_stays_whole(text):
    assert mask(text) == text


@pytest.mark.parametrize(
    ("later", "expected"),
    [
        ("Edit src/ledger/api.py, ledger.toml and ledger_test.go", None),
        ("Always run the ledger tests first.", None),
        ("The bug is in ledger, not here.", None),
        ("Try ledger once more.", f"Try {MARKER} once more."),
        ("It takes the ledger password.", f"It takes the {MARKER} password."),
        ("psql said that app/ledger@db is refused", f"psql said that app/{MARKER}@db is refused"),
    ],
)
def test_a_password_that_is_a_plain_word_takes_that_word_out_of_no_path_or_rule(later, expected):
    assert mask(later, secrets_in("POSTGRES_PASSWORD=ledger")) == (expected or later)


def test_a_password_that_is_also_the_databases_name_is_masked_only_as_the_password():
    env = "POSTGRES_DB=shopfront\nPOSTGRES_PASSWORD={}\nStart shopfront."

    assert mask(env.format("shopfront")) == env.format(MARKER)
