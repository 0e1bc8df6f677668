from gpufence.agent.hardware.saved import SavedFigures


def test_a_note_that_found_no_room_is_saved_later_and_can_then_be_deleted(tmp_path):
    folder = tmp_path / "faults"
    folder.touch()  # Nothing can be written in it.
    notes = SavedFigures(folder, "boot")
    notes.set("GPU-a", 79)
    assert notes.get("GPU-a") == 79
    folder.unlink()
    assert [notes.get("GPU-a"), SavedFigures(folder, "boot").get("GPU-a")] == [79, 79]
    (folder / "GPU-a").unlink()
    assert notes.get("GPU-a") is None
