"""The parts of the speed benchmark: emulated boards, and the cases that run on them."""
