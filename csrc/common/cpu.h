// Shared by the CPU kernels.
#pragma once

#include <cstdint>

#define DAOD_EXPORT extern "C" __attribute__((visibility("default")))
#define DAOD_INLINE inline __attribute__((always_inline))

// One binary serves every x86 processor: the loader picks the widest clone that it can run.
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__) && __GNUC__ >= 12
#define DAOD_VECTORISED __attribute__((target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")))
#elif defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__)
#define DAOD_VECTORISED __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define DAOD_VECTORISED
#endif

// to += weight * from
template <typename T>
DAOD_INLINE void add_scaled(T* __restrict to, const T* __restrict from, T weight, int64_t count) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) to[i] += weight * from[i];
}
