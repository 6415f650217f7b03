import pytest
from hypothesis import given
from hypothesis import strategies as st

from inbounds_common import masking
from inbounds_common.masking import mask, mask_json

# Put together here, so that no scanner takes this file for a leak.
SECRETS = {
    "AKIA" + "Q7" * 8: "My key is {}.",
    "ghp_" + "a1B2" * 9: "token={}&page=2",
    "glpat-" + "x9Y" * 7: "ключ {} не работает",
    "sk_live_" + "4eC3" * 20: "密钥是{}。",
    "sk-ant-api03-" + "Zz9_" * 20: '{{"key": "{}"}}',
    "xoxb-" + "1234-5678-abcDEF123": "({})",
    "eyJhbGciOiJIUzI1NiJ9." + "eyJzdWIiOiIxIn0.c2ln-_bmF0dXJl": "Cookie: jwt={}; Path=/",
    "0a1b2c3d" * 4: "curl -H 'Authorization: Bearer {}' https://example.com",
    "s3cr3t-pw": "postgres://ann:{}@db.example.com/app",
    "Hunter2!": "My password is {} and it fails",
    "Лето2026": "Пароль: {}",
    "wJalrXUtnFEMI/K7MDENG/" + "bPxRfiCY" * 2: "AWS_SECRET_ACCESS_KEY={}\nnext",
    "-----BEGIN RSA " + "PRIVATE KEY-----\nMIIEow\nIBAAK\n-----END RSA PRIVATE KEY-----": "Here:\n{}\nThanks",
    "4111 1111 1111 1111": "Card {} 12/27",
    "5555-5555-5555-4444": "{}.",
    "378282246310005": "卡号{}，谢谢",
    "6205500000000000004": "UnionPay: {}",
    "Qm4tR8wLx2": "My password {} stopped working",
    "summer2024": "I changed the password for admin to {}, and it fails",
    "b7Kq2ZpR": "The password I use, {}, is refused",
    "swordfish": "host=db user=app password={} dbname=app",
    "blue horse staple": '{{"smtp_password": "{}"}}',
    "p@ss!w0rd": "redis://:{}@cache:6379/0",
    "Not&4-you": "password: {} and nothing else",
    "Vv71kq": "<password>{}</password>",
    "Ww82lr": "mysql -u root -p{} app",
    "Xx93ms": "密码{}，谢谢",
    "red-kite": "login failed for 'etl' with password '{}'",
    "k3y": "curl -s -u ann:{} https://example.com",
    "9f" * 900: "api_key: {} was sent",
    "a1" * 20: "https://files.example.com/a.csv?X-Amz-Signature={}&x=1",
    "DE89 3704 0044 0532 0130 00": "IBAN {} BIC COBADEFF",
    "gb82west12345698765432": "Refund to {}.",
    "NO93-8601-1117-947": "账号{}。",
    "219-09-9999": "It is {}.",
    "219099999": "SSN: {}",
    "q7/Zk+w=": "mysql://etl:{}@db:3306/app",
    "4821": "My PIN is {}.",
    "073": "Expires 12/27, CVV: {}",
    "marmalade": 'env=[{{"name": "SMTP_PASSWORD", "value": "{}"}}]',
    "gooseberry": "- name: API_KEY\n  value: {}\n- name: REGION\n  value: europe",
    "pineapple": "user: ann\npassword: {}\nhost: db",
    "Walnut#71": "I tried {} as my password, with no luck",
    "teacup2019": "It is {}, the pasword I mean.",
    "Heron_Lake_4": "Credentials: ann@example.com / {}",
    "Fj0rd!Sk1ff": "creds: ann:{}",
    "BLUEKETTLE12": "PASSWORD IS {} HELP",
    "Orzech88": "Moje hasło to {}",
    "c0ffee" * 5: "Cookie: theme=dark; session={}",
}


@pytest.mark.guarantee("G8")
@pytest.mark.parametrize(("secret", "sentence"), SECRETS.items(), ids=range(len(SECRETS)))
def test_the_whole_secret_goes_and_the_sentence_stays(secret, sentence):
    masked, [kind] = mask(sentence.format(secret))
    assert masked == sentence.format(f"[masked {kind}]")
    assert mask(masked) == (masked, ())


@pytest.mark.guarantee("G8")
@pytest.mark.parametrize(
    "sentence",
    [
        "my password is {}",
        "My password was {}, and it no longer works.",
        "The password for the admin account is {} but I cannot sign in",
        "I changed my password to {} and was locked out.",
        "User: ann, password: {}. Thanks",
        "Mein Passwort lautet {}.",
        "Мой пароль {}, не могу войти",
        "我的密码是{}，谢谢",
    ],
)
def test_a_password_of_letters_goes_and_what_is_said_of_one_stays(sentence):
    for secret in ("swordfish", "Marzipan", "letmein", "dragonfly", "lightning", "admin", "whatever"):
        assert mask(sentence.format(secret))[0] == sentence.format("[masked password or key]")
    for word in ("wrong", "Incorrect", "rejected", "too short", "not working", "eight letters", "falsch"):
        assert mask(sentence.format(word))[1] == ()


PASSPHRASES = (
    *("correct horse battery staple", "blue river stone 42", "Tr0ub4dor Horse Battery", "old fishing boat"),
    *("salt and pepper shaker", "I love my dog Rex", "correct-horse-battery-staple", "oak, tulip, anvil"),
    *("qwhd lxpe zmra tkcu", "синяя река камень", "fish & chips 4ever"),
)


@pytest.mark.guarantee("G8")
@pytest.mark.parametrize(
    "sentence",
    [
        "my passphrase is {}",
        "user: ann\npassword: {}\nhost: db",
        "My password is {} and it fails. The PIN is lost.",
        "The pass phrase for my key was “{}”, thanks",
        "I changed my password to {} but cannot sign in",
        "**Recovery phrase:**\n{}\n\nAnn",
        "password={} dbname=app",
    ],
)
def test_all_of_a_passphrase_goes(sentence):
    for secret in PASSPHRASES:
        if not ("," in secret and "{} " in sentence):  # a list must end its clause
            assert mask(sentence.format(secret))[0] == sentence.format("[masked password or key]")


@pytest.mark.parametrize(
    "sentence",
    [
        "login failed: password={} timeout connecting upstream",
        "Error: password={} rejected by postgres",
        "password={} ann@example.com",
        "password: {} user ann@example.com",
        "The password is {} for job J-42",
        "db password: {} job export_42 failed",
    ],
)
@pytest.mark.parametrize("secret", ["hunter2", "Walnut#71"])
def test_what_follows_a_password_of_one_word_stays(sentence, secret):
    assert mask(sentence.format(secret))[0] == sentence.format("[masked password or key]")


@pytest.mark.parametrize("word", ["secret", "armored", "update"])
def test_an_ordinary_word_goes_if_it_is_all_of_a_password_line(word):
    assert mask(f"user: ann\nPassword: {word}\n")[0] == "user: ann\nPassword: [masked password or key]\n"
    assert mask(f'{{"password": "{word}"}}')[0] == '{"password": "[masked password or key]"}'


def test_a_passphrase_goes_though_it_is_wrapped_or_has_a_word_like_not():
    opening = "Since you asked for it in your last message, my passphrase is "
    assert mask(f"{opening}maple anvil\ntulip orbit.")[0] == f"{opening}[masked password or key]."
    assert mask_json({"passphrase": "do not feed the ducks"}) == {"passphrase": "[masked password or key]"}


@pytest.mark.parametrize(
    "text",
    [
        "my password is not working since Monday",
        "password: I forgot it",
        "My password is being rejected by Okta Verify",
        "The password is stored in Azure Key Vault",
        "My password is 12 characters long",
        "Forgot password - email never arrives",
        "The password is timing out",
        "The wifi password is replaced monthly by facilities",
        "The password for jsmith42 expired in Office365, and exp_4821 failed in 3000ms. So did nightly7.",
        "Enter password: Permission denied (publickey)",
        "Mein Passwort ist leider nicht mehr gültig",
        "Пароль: не подходит к аккаунту",
    ],
)
def test_a_sentence_about_a_password_stays(text):
    assert mask(text) == (text, ())


@given(st.from_regex(masking._HARMLESS, fullmatch=True))
def test_a_text_that_is_not_examined_would_have_matched_nothing(text):
    assert not list(masking._spans(text, ["mail", "phone"]))


@pytest.mark.parametrize(
    "text",
    [
        "Job J-42 failed with EXPORT_ROLE_REQUIRED from 203.0.113.9, APACHEERROR too.",
        "Password: incorrect. The token is expired. token: TOKEN_EXPIRED. Пароль: неверный",
        "Order 4111 1111 1111 1112, organisation 36000123456784, at 1773308460000",
        "https://app.example.com/jobs/4111111111111111 and RUN-4111111111111111",
        "Run 550e8400-e29b-41d4-a716-446655440000 at commit " + "0a1b2c3d" * 5,
        "password: ******** \ud800",
        "Password reset failed for J-42 and job_1a2b. The token OAuth2 gave expired on 2026-03-12.",
        "max_tokens: 200000, password_changed_at=2026-03-12T09:40, TokenError: upstream5xx",
        'connect(password=self.password) gave {"password": "This field is required."} in PWD=/srv/app',
        "Not an IBAN: DE89 3704 0044 0532 0130 01. Not an SSN: 2026-03-1234, INV-219-09-9999.",
        "My password fails on my iPhone15. Write to ann@example.com or +44 20 7946 0958.",
        "See https://example.com/reset-password#step-2, /api-key-v2.html and /secret/setup4me for it.",
        "It is at http://localhost:8080/users/@ann.",
        "We pin 2024.1 and spin 4000 workers.\nPassword: forgotten\n- name: TOKEN_TYPE\n  value: bearer",
    ],
    ids=range(14),
)
def test_what_an_investigation_needs_is_left_alone(text):
    assert mask(text) == (text, ())


@pytest.mark.parametrize(
    "piece",
    [
        "eyJ=",
        "sk-",
        "xoxb-1-",
        "//",
        "password",
        "4111 ",
        "-----BEGIN ",
        "eyJ-",
        "pwd=",
        "a@",
        "pw: ",
        "pass a1.",
    ],
)
def test_a_long_run_of_openings_does_not_hide_a_secret_after_it(piece):
    masked, kinds = mask(piece * 20_000 + "\n\n4111111111111111", ["mail", "phone"])
    assert masked.endswith("\n[masked card number]") and "card number" in kinds


@pytest.mark.parametrize(
    "phone", ["+44 20 7946 0958", "(415) 555-0132", "415.555.0132", "8 (916) 123-45-67", "030 1234567"]
)
def test_contact_details_go_only_if_asked(phone):
    text = f"J-42 failed at 2026-03-12 09:40:00+00:00 for o'neil+x@mail.example.org, {phone}. Tel. 5550132"
    assert mask(text, ["mail"])[0] == text.replace("o'neil+x@mail.example.org", "[masked mail address]")
    assert mask(text, ["phone"])[0] == text.replace(phone, "[masked phone number]").replace(
        "5550132", "[masked phone number]"
    )


def test_a_field_is_masked_by_its_name_or_its_text_but_an_id_stays():
    card = "4111111111111111"
    same = {"job_id": card, "batch_id": card, "tokens": 7, "token": "expired", "has_password": True}
    masked = mask_json(same | {"env": [{"smtpPassword": "plain", "note": f"paid by {card}"}]})
    assert masked == same | {
        "env": [{"smtpPassword": "[masked password or key]", "note": "paid by [masked card number]"}]
    }
