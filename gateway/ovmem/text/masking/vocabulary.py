"""The words that masking knows, as patterns."""

# "Password" and "key" in other languages. They serve as hints too, so each is plain text in lower case.
ASIAN_PASSWORD = "密码|密碼|口令|パスワード|暗証番号|비밀번호|비번|รหัสผ่าน|पासवर्ड"
FOREIGN_PASSWORD = (
    "passwort|kennwort|mot de passe|mdp|contraseña|contrasena|senha|palavra-passe|wachtwoord|lösenord|passord"
    "|adgangskode|salasana|hasło|haslo|heslo|jelszó|parola|şifre|парол|κωδικός|mật khẩu|kata sandi"
    f"|كلمة المرور|كلمة السر|סיסמ|{ASIAN_PASSWORD}"
)
FOREIGN_KEY = "密钥|秘钥|私钥|令牌|キー|トークン|토큰|키|schlüssel|clé|chave|ключ|токен"
PASSWORD = f"pass_?(?:word|wd|phrase|code)|{FOREIGN_PASSWORD}"
IS = "is|was|ist|lautet|war|est|c'est|es|era|é|è|är|er|on|to|je|jest|este|là|adalah|это|είναι|هي|היא|[—–=-]"
KEY_KINDS = "api|access|secret|private|auth|encryption|signing|master|license|account|client|app|subscription"
SECRET_KINDS = "api|app|client|consumer|cookie|hmac|jwt|session|shared|signing|token|webhook"

# In a name, these make it a fact about a secret: PASSWORD_FILE, token_ttl, existingSecret.
ABOUT_AFTER = (
    "file|path|dir|location|ur[il]|endpoint|host|port|address|name|id|arn|ref|header|cookie|prefix|suffix"
    "|field|param|column|table|index|label|type|kind|env|var|len|length|size|min|max|count|limit|budget|usage"
    "|rate|ttl|timeout|expir[a-z]+|lifetime|age|days|seconds|at|interval|schedule|rotation|rounds|policy"
    "|regex|pattern|format|mode|method|alg|algorithm|hasher|encod[a-z]+|encryption|scheme|strategy|backend"
    "|provider|store|storage|source|helper|command|cmd|class|issuer|audience|scope|grant|version|region|reset"
    "|error|message|msg|prompt|hint|placeholder|title|template|subject|status|input|stdin|enabled|required"
    "|authentication|validator|strength"
)
ABOUT_BEFORE = (
    "existing|from|pull|tls|has|is|use|show|allow|forgot|reset|change|enter|wrong|invalid|max|num|public"
    "|publishable|[bce]os|pad|unk"
)
# A value that ends so names a secret, or its type.
LABELS = (
    "password|passwd|passphrase|pwd?|pass|secret|token|key|credential|cred|auth|hash|name|id|value|data|text"
    "|input|str|string|array|bytes|buffer|type|field|like|ref|schema|config|param|arg|option|flag|error"
)
# Never a secret, even in an env file.
NO_VALUE = (
    r"none|null|undefined|true|false|todo|fail|unset|empty|required(\|.*)?|op[tcz]ional|redacted|string|omit"
    r"|include|same-origin|(en|dis)abled|inherit|bearer|basic|bcrypt|argon2\w{0,2}|scrypt|pbkdf2[\w-]*|base64"
    r"|(scram-)?sha-?\d+|utf-?8|o?auth\d?|[hre]s(256|384|512)|aes-?\d{3}[\w-]*|ed25519|rsa-?\d+|1password"
    r"|bytea|(var)?char\(\d+\)?"
)
# What a sentence says of a password, or code has in its place. Mostly adjectives, by their endings.
DESCRIBING = (
    r"(in|un|on)?(valid[eoa]?|[ck]orr?e[ckt]?t[eoa]?|secure|safe|set|known|used|sicher|segura|juist)|wrong"
    r"|right|weak|strong|short|long|bad|good|fine|okay|blank|same|here|there|below|above|gone|lost|stale"
    r"|reset|hidden|shown|kept|given|read|sent|random|unique|public|private|simple|complex|slow|broken|stolen"
    r"|forgotten|written|ready|mine|yours|this|that|what|with|when|from|instead|requires|\w+where|also|still"
    r"|just|only|plain|plaintext|clear|text|default|enough|secret|bytes|bool|boolean|number|varchar|object"
    r"|await|lambda|function|(alpha)?numeric|hash|digest|\d+-[a-z]+"
    r"|[a-z-]{3,}(ed|less|ful|[aio]ble|ive|ory|ary)|[a-z-]{4,}(ing|[er]ent|[lte]ly)"
    r"|falsch|leer|kurz|lang|schwach|faux|vide|mauvais|requis|vazia|fraca|fout|leeg|nie[a-z]+"
    r"|((ab|ein)?ge|ver)[^\W\d]{3,}(t|en)"
    r"|[^\W\d]{3,}(ig|lich|ijk|plicht|oire|[ai]d[ao]|ori[ao]|[aiu]t[ao])"
)
