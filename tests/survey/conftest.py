import pytest


@pytest.fixture
def skip_charts(monkeypatch):
    """Omit the report's chart, which is most of the cost of a short survey."""
    monkeypatch.setattr("roadeye.survey.output.report.render_plot", lambda *_, **__: b"")
