import pytest

from inbounds_desk.tickets.quotes import messages_of, split_history

HISTORIES = {
    "gmail": "On Mon, Apr 2, 2012 at 6:26 PM, Ann <ann@example.com> wrote:\n\n> Old",
    "gmail wrapped": "On Mon, Apr 2, 2012 at 6:26 PM Support Team <\nhelp@example.com> wrote:\n\n> Old",
    "gmail ru": "пн, 2 апр. 2012 г. в 18:26, Анна <ann@example.com>:\n\n> Old",
    "gmail ru wrapped": "пн, 2 апр. 2012 г. в 18:26, Служба поддержки <\nann@example.com>:\n\n> Old",
    "yandex": '02.04.2012, 18:26, "Анна" <ann@example.com>:\n> Old',
    "mail.ru": ">Понедельник, 2 апреля 2012, 18:26 +03:00 от Анна <ann@example.com>:\n>\n>Old",
    "thunderbird ru": "02.04.2012 18:26, Анна пишет:\n> Old",
    "apple ru": "> 2 апр. 2012 г., в 18:26, Анна <ann@example.com> написал(а):\n>\n> Old",
    "outlook": "________________________________\nFrom: Ann\nSent: Monday\nTo: Bob\nSubject: Hi\n\nOld",
    "outlook ru": "От: Анна\nОтправлено: 2 апреля 2012 г. 18:26\nКому: Боб\nТема: Привет\n\nOld",
    "gmail zh": "张三 <z@example.com> 于2012年4月2日周一 18:26写道：\n\n> Old",
    "netease": '在 2012-04-02 18:26:00，"张三" <z@example.com> 写道：\nOld',
    "qq": "------------------ 原始邮件 ------------------\n发件人: 张三\n\nOld",
    "foxmail": "发件人： 张三\n发送时间： 2012-04-02 18:26\n收件人： 李四\n主题： 你好\nOld",
    "zendesk": "##- Please type your reply above this line -##\n\nOld",
}


@pytest.mark.parametrize("history", HISTORIES.values(), ids=HISTORIES)
@pytest.mark.parametrize("newest", ["New", "On Monday it broke.", "42 jobs failed"])
def test_history_is_not_read_as_the_newest_message(newest, history):
    assert split_history(f"{newest}\n{history}") == (newest, history)


@pytest.mark.parametrize(
    "text",
    [
        "It fails.\nOn Monday the job wrote:\nERROR 42",
        "It fails.\nOn 3 May at 10:15 the job wrote:\nERROR 42",
        "It fails.\nThe console wrote:\n> ERROR 42",
        "It fails.\n> npm run export\n> ERROR 42",
        "My range is\nFrom: 2024-01-01\nTo: 2024-02-01\nand it is empty.",
        "Не работает.\nСистема пишет:\nОшибка 42",
        "On Mon, Apr 2, 2012 at 6:26 PM, Ann <ann@example.com> wrote:\n> Nothing but a quotation",
    ],
)
def test_the_customers_own_words_are_not_taken_for_history(text):
    assert split_history(text) == (text, "")


def test_answers_between_quotations_are_not_lost():
    body, history = split_history("On 2 Apr 2012, Ann wrote:\n> Which job?\nJ-1\n> When?\nToday")
    assert body == "J-1\nToday"
    assert history == "On 2 Apr 2012, Ann wrote:\n> Which job?\n> When?"


def test_a_history_is_cut_where_each_message_begins():
    messages = ["Customer:\nFirst\n\nStill first", "Support:\nLooking", *HISTORIES.values()]
    assert messages_of("\n\n".join(messages)) == messages


def test_a_bare_quotation_ends_a_reply():
    assert split_history("New\n\n> Old", "Re: Export") == ("New", "> Old")


@pytest.mark.parametrize(
    ("subject", "mark"),
    [
        ("Export", "---------- Forwarded message ---------\n"),
        ("Export", "-------- Пересылаемое сообщение --------\n"),
        ("转发：导出", "------------------ 原始邮件 ------------------\n"),
        ("FW: Export", ""),
    ],
)
def test_a_forwarded_problem_stays_in_the_body(subject, mark):
    forwarded = f"See below\n\n{mark}From: Ann\nDate: Monday\nSubject: Export\nTo: Bob\n\nJ-1 failed"
    assert split_history(f"{forwarded}\n\n{HISTORIES['gmail']}", subject) == (forwarded, HISTORIES["gmail"])
