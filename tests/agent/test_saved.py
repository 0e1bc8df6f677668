from gpufence.agent.hardware.saved import SavedFigures


def test_a_saved_figure_that_found_no_room_is_saved_later_and_can_then_be_deleted(tmp_path):
    folder = tmp_path / "faults"
    folder.touch()  # Nothing can be written in it.
    saved = SavedFigures(folder, "boot")
    saved.set("GPU-a", 79)
    assert saved.get("GPU-a") == 79
    folder.unlink()
    assert [saved.get("GPU-a"), SavedFigures(folder, "boot").get("GPU-a")] == [79, 79]
    (folder / "GPU-a").unlink()
    assert saved.get("GPU-a") is None
