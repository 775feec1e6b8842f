#pragma once

#include <snug/snug.h>

// Squareplus, a smooth ReLU: (x + sqrt(x^2 + 4)) / 2.
void squareplus_cuda(const snug::KernelCall& call);
