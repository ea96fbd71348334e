import pytest


@pytest.mark.slow
def test_the_demo_shows_scores_and_predictions_of_both_models(command):
    status, shown, said = command("demo")
    assert status == 0
    assert all(part in shown for part in ("macro", "八時に起こして", "ADR-RES", "(predicted)"))
    assert "model-written, model-labelled" in said
