"""New captions are read as the model's training captions were."""

from dataclasses import replace

import cliora
from cliora.apply.loading import SHIPPED_MODEL
from cliora.cli import main
from cliora.models import load_checkpoint, save_checkpoint


def test_a_checkpoints_language_and_direction_apply_in_python_and_in_the_command(tmp_path, capsys):
    checkpoint, model = load_checkpoint(SHIPPED_MODEL), tmp_path / "model.safetensors"
    save_checkpoint(replace(checkpoint, record=checkpoint.record | {"language": "japanese", "mirror": True}), model)
    parsed = cliora.parse("東京大学図書館。", model=model)
    assert parsed.tokens == ("館", "図書", "大学", "東京")
    (path := tmp_path / "captions.txt").write_text("東京大学図書館。", "utf-8")
    assert main(["parse", str(path), "--model", str(model), "--format", "brackets"]) == 0
    assert capsys.readouterr().out.strip() == repr(parsed)
