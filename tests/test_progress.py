import json
import re

import nbformat
import papermill
import pytest
from jupyter_client.manager import start_new_kernel

from cliora import progress
from cliora.progress import Progress, show_progress

TRAINING = """
from cliora.progress import Progress, log, show_progress
show_progress()
log.info("reading"), log.warning("skipped one")
bar = Progress("<i>mine</i>", 4)
for epoch in (1, 2):
    bar.advance(loss=4 / epoch), bar.advance(loss=3 / epoch), bar.report(f"epoch {epoch} <b>")
"""


def test_lines_come_at_once_then_soon_then_each_minute(monkeypatch, capsys):
    clock = [0.0]
    monkeypatch.setattr(progress.time, "monotonic", lambda: clock[0])
    show_progress()
    run = Progress("run", 100)
    for seconds in (8, *[1] * 99):  # the first step compiles, and must not spoil the estimate
        clock[0] += seconds
        run.advance(loss=2.0)
    run.report("epoch 1")
    out, err = capsys.readouterr()
    assert not out and err.splitlines() == [
        "run: starting",
        "run: 3%, loss 2.00; about 0:01:37 left",
        "run: 63%, loss 2.00; about 0:00:37 left",
        "run: epoch 1; done in 0:01:47",
    ]


def test_a_slow_first_step_gives_no_estimate(monkeypatch, capsys):
    clock = [0.0]
    monkeypatch.setattr(progress.time, "monotonic", lambda: clock[0])
    show_progress()
    run = Progress("run", 1000)
    clock[0] = 20
    run.advance(loss=2.0)
    assert capsys.readouterr().err.splitlines()[-1] == "run: 0%, loss 2.00; starting"


def test_a_watched_notebook_gets_a_bar_and_only_warnings_in_red():
    manager, client = start_new_kernel()
    messages = []
    try:
        reply = client.execute_interactive(TRAINING, allow_stdin=True, output_hook=messages.append, timeout=120)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    assert reply["content"]["status"] == "ok"
    streams = [m["content"] for m in messages if m["msg_type"] == "stream"]
    out, err = ("".join(s["text"] for s in streams if s["name"] == name) for name in ("stdout", "stderr"))
    assert out.startswith("reading\n") and err == "skipped one\n"
    assert re.search(r"100%.* 4/4 .*(it/s|s/it), loss 1\.50", out) and "epoch 1 <b>\n" in out and "epoch 2 <b>\n" in out


def test_papermill_gets_plain_lines_and_fails_with_the_message_alone(tmp_path):
    cells = TRAINING, "from cliora import InputError\nraise InputError('dim must be positive') from KeyError('deep')"
    nbformat.write(nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells))), tmp_path / "in.ipynb")
    with pytest.raises(papermill.PapermillExecutionError, match="dim must be positive") as failure:
        papermill.execute_notebook(
            tmp_path / "in.ipynb", tmp_path / "out.ipynb", kernel_name="python3", language="python", progress_bar=False
        )
    assert (failure.value.ename, failure.value.evalue) == ("InputError", "dim must be positive")
    assert len("".join(failure.value.traceback).splitlines()) <= 2
    saved = nbformat.read(tmp_path / "out.ipynb", 4)
    outputs = next(cell for cell in saved.cells if cell.source == TRAINING).outputs
    assert {output.get("name") for output in outputs} == {"stderr"} and "widget" not in json.dumps(saved.metadata)
    assert "<i>mine</i>: epoch 2 <b>; done in" in "".join(output.text for output in outputs)


def test_it_needs_only_the_standard_library(run_python):
    done = run_python("""
        import sys
        before = set(sys.modules)
        from cliora.progress import Progress, show_progress
        show_progress()
        Progress("run", 1).advance(loss=1.0)
        print({name.split(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)
    """)
    assert done.stdout == "{'cliora'}\n", done.stderr


def test_an_interrupted_stage_says_in_one_line_that_it_resumes():
    def stop(module):
        code = f"exec('raise KeyboardInterrupt', {{'__name__': {module!r}}})"
        reply = client.execute_interactive(code, output_hook=lambda _: None, timeout=120, stop_on_error=False)
        assert reply["content"]["status"] == "error"  # so Run All goes no further
        return "\n".join(reply["content"]["traceback"]).strip().splitlines()

    manager, client = start_new_kernel()
    try:
        client.execute_interactive("from cliora.progress import show_progress; show_progress()", timeout=120)
        ours, theirs = stop("cliora.workbook.run"), stop("mine")
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    assert "resumes" in ours[-1] and "Cell" not in "".join(ours)  # before it, IPython says how to see the traceback
    assert "resumes" not in "".join(theirs) and "Cell" in "".join(theirs)
