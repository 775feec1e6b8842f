#pragma once

/// Marks a function that CPU and CUDA kernels share, and that cannot be constexpr.
#ifdef __CUDACC__
#define SNUG_PORTABLE __host__ __device__
#else
#define SNUG_PORTABLE
#endif
