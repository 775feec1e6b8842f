import subprocess


def test_the_custom_op_example_checks_its_op_and_learns(snug):
    text = subprocess.check_output([snug.build / "examples" / "custom_op"], text=True)
    assert "squareplus passes its checks" in text
    losses = [float(line.split()[-1]) for line in text.splitlines() if line.startswith("step ")]
    assert losses[-1] < losses[0] / 10
