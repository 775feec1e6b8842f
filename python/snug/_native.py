"""The C++ library. Import it from here, never as `snug._snug`."""

# PyTorch goes first. It loads its own cuDNN, cuBLASLt and NVRTC, and snug then finds those by name, so that the process
# has one copy of each.
import torch  # noqa: F401

from snug import _snug as native

Step = native.Step

__all__ = ["Step", "native"]
