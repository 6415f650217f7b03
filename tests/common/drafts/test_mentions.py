import pytest

from inbounds_common.drafts.mentions import error_codes, job_ids
from inbounds_common.drafts.settings import DraftSettings
from inbounds_common.languages import script_of


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("J-42, then j-43 and (J-42).", ["J-42", "J-43"]),
        ("任务J-91失败了", ["J-91"]),
        ("Ｊ－４２ or J–7 or J-\u200b8", ["J-42", "J-7", "J-8"]),
        ("run_c8x2k failed", ["run_c8x2k"]),
        ("DJ-42 J-42x run_again", []),
    ],
)
def test_job_ids_are_found_as_people_type_them(text, found):
    assert job_ids(text, DraftSettings().job_id_pattern) == found


UUID = "3f2b8c1e-9d4a-4c6b-8b1a-0e5d7f9a2c43"


@pytest.mark.parametrize(
    ("pattern", "text", "found"),
    [
        (r"(?i)run #(\d+)", "See Run #15 and run #16.", ["15", "16"]),
        (r"(job|render) (\d+)( failed)?", "Render 7 failed", ["7"]),
        (r"/runs/(\d+)", "at https://ci.example.com/runs/8", ["8"]),
        (r"任务(\d+)", "任务15失败", ["15"]),
        (r"J-(?P<id>\d+)", "J-42", ["42"]),
        (r"(J|K)-(\d+)", "K-42", ["K-42"]),
        (r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", f"Job {UUID} failed", [UUID]),
    ],
)
def test_a_group_is_the_id_only_where_that_is_what_was_meant(pattern, text, found):
    assert job_ids(text, pattern) == found


def test_error_codes_are_found_inside_chinese_text():
    assert error_codes("错误EXPORT_TOO_LARGE出现, not CSV or snake_case") == ["EXPORT_TOO_LARGE"]


@pytest.mark.parametrize(
    ("text", "language"),
    [
        ("J-7 failed. The upload is 销售报表_北方区域_第二季度.xlsx", "en"),
        ("Why can we not open the workspace 北方区域销售管理中心", "en"),
        ("Import of “Отчёт по продажам за второй квартал” failed", "en"),
        ("Our sync failed.\nАлександра Константинопольская", "en"),
        ("请看附件 quarterly_sales_report_north_region.csv，导入失败了", "zh"),
        ("导入客户名单.csv", "zh"),
        ("Здравствуйте, почему упал экспорт?\nОлексій", "ru"),
        ("Привіт, J-1 впав", "other"),
        ("Экспорт не работает: The file is too large", "ru"),
    ],
)
def test_a_name_does_not_decide_a_tickets_language(text, language):
    assert script_of(text) == language
