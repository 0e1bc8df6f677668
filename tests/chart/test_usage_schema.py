from tests.chart.usage_schema import FILE, HEADING, schema_text


def test_the_charts_schema_is_that_of_the_code():
    assert FILE.read_text() == schema_text(), HEADING
