"""How the build treats the CUDA and cuDNN that it finds."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

PROJECT = f"""
cmake_minimum_required(VERSION 3.22)
project(probe CXX)
set(SNUG_CUDA ON)
include("{Path(__file__).resolve().parent.parent / "cmake" / "cuda.cmake"}")
message(STATUS "cuda=${{SNUG_WITH_CUDA}} for ${{CMAKE_CUDA_ARCHITECTURES}}.")
"""


def configure(folder, cudnn_major, **variables):
    if not shutil.which("nvcc"):
        pytest.skip("no CUDA toolkit")
    (folder / "CMakeLists.txt").write_text(PROJECT)
    (folder / "cudnn_version.h").write_text(f"#define CUDNN_MAJOR {cudnn_major}\n#define CUDNN_MINOR 9\n")
    options = [f"-DCUDNN_INCLUDE_DIR={folder}", f"-DCUDNN_LIBRARY={folder}/libcudnn.so"]
    command = ["cmake", "-G", "Ninja", "-S", folder, "-B", folder / "build", *options]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, check=True)
    return done.stdout + done.stderr


def test_cudnn_8_is_named_and_not_used(tmp_path):
    said = configure(tmp_path, 8)
    assert "cuDNN 8" in said and "cuda=OFF" in said


def test_cudaarchs_chooses_the_architectures(tmp_path):
    assert "cuda=ON for 75;86." in configure(tmp_path, 9, CUDAARCHS="75;86")
