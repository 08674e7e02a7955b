import pytest
from matplotlib.figure import Figure


@pytest.fixture
def ax():
    """Drawn at the end, since matplotlib finds bad text and bad limits only then."""
    figure = Figure(figsize=(6, 4), dpi=40)
    yield figure.subplots()
    figure.draw_without_rendering()
