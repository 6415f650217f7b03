import pytest

FAILED = ("Job J-1 failed.", "E1", "status: failed")


def warned(draft, about):
    return any(about in warning for warning in draft.warnings)


@pytest.mark.parametrize(
    ("sentence", "warns"),
    [
        ("It failed because you renamed the workspace.", True),
        ("The incident caused it, so tell us if it recurs.", True),
        ("Это произошло из-за переименования.", True),
        ("这是由于重命名导致的。", True),
        ("We cannot tell whether the rename caused it.", False),
        ("Причина пока не установлена.", False),
        ("原因尚未确定。", False),
        ("Please ask the owner to check your role.", False),
    ],
)
def test_an_unproven_cause_warns(check, sentence, warns):
    assert warned(check(FAILED, closing=sentence), "states a cause") == warns


def test_a_cause_in_the_docs_own_words_does_not_warn(check):
    quote = "exporting needs the editor role, because exports hold all rows"
    assert check((f"Our guide says: “{quote}.”", "E2", quote)).warnings == ()


@pytest.mark.parametrize(
    ("text", "warns"),
    [
        ("Your role was viewer when it failed.", True),
        ("Тогда у вас была роль наблюдателя.", True),
        ("当时您的角色是查看者。", True),
        ("Your role is viewer now.", False),
        ("At the time of our check, your role was viewer.", False),
    ],
)
def test_a_current_value_used_about_the_past_warns(check, text, warns):
    assert warned(check((text, "E1", "current_role: viewer")), "speaks of the past") == warns


def test_a_reply_in_another_script_than_the_tickets_warns(check):
    ticket = "Задание J-1 завершилось с ошибкой EXPORT_ROLE_REQUIRED."
    assert warned(check(FAILED, ticket=ticket), "language")
    assert not warned(check(("Задание J-1 не выполнено.", "E1", "status: failed"), ticket=ticket), "language")


@pytest.mark.parametrize(
    ("sentence", "about"),
    [
        ("I checked J-1 and it succeeded.", "recorded as failed"),
        ("Good news, your export has completed.", "job's state"),
        ("Задание J-1 успешно выполнено.", "recorded as failed"),
        ("I have passed this to our engineers.", "action that nobody took"),
        ("Our team is looking into it.", "action that nobody took"),
        ("We've restarted the worker.", "action that nobody took"),
        ("Мы передали вопрос инженерам.", "action that nobody took"),
        ("We will refund this month.", "money back"),
        ("You'll get a full refund.", "money back"),
        ("This month is on us.", "money back"),
        ("我们将为您退款。", "money back"),
        ("This will be fixed.", "a fix"),
        ("You will hear from us by Friday.", "a date"),
        ("Your plan allows 77 exports.", "“77” is in neither"),
    ],
)
def test_what_nothing_backs_warns_and_points_at_its_sentence(check, sentence, about):
    warnings = check(opening=f"Hello. {sentence} {sentence}", questions=["Anything else?"]).warnings
    assert [warning for warning in warnings if about in warning and f"“{sentence}”" in warning]
    assert len(set(warnings)) == len(warnings)


@pytest.mark.parametrize(
    "sentence",
    [
        "Sorry that your export failed.",
        "Let us know if the export worked.",
        "Once the job has finished, download it.",
        "We cannot refund from here.",
        "I have checked the job.",
        "If it fails again, we will take another look.",
        "Try a smaller range, such as 30 days.",
    ],
)
def test_ordinary_courtesy_does_not_warn(check, sentence):
    assert check(opening=sentence, questions=["Anything else?"]).warnings == ()


def test_a_step_may_choose_its_own_figures(check):
    assert check(FAILED, next_steps=["Split the rows into batches of 400."]).flags == ()


def test_a_state_that_a_cited_job_shows_or_a_passing_on_that_is_asked_for_does_not_warn(check):
    escalation = {"to": "engineering", "why": "No page covers it."}
    draft = check(
        FAILED, opening="J-1 did fail.", closing="I am passing this to our team.", escalation=escalation
    )
    assert draft.warnings == () and draft.escalation.to == "engineering"


@pytest.mark.parametrize(
    ("ticket", "own", "other"),
    [
        ("Чому завдання не працює?", "Дякуємо, що написали.", "Спасибо, что написали."),
        ("Γιατί απέτυχε η εργασία;", "Ευχαριστούμε για το μήνυμα.", "문의해 주셔서 감사합니다."),
    ],
)
def test_a_reply_in_a_neighbouring_language_or_a_third_script_warns(check, ticket, own, other):
    assert not warned(check(opening=own, ticket=ticket), "language")
    assert warned(check(opening=other, ticket=ticket), "language")
