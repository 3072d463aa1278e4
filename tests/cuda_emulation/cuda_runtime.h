// Just enough of CUDA to run csrc's kernels on a CPU. A block's threads are coroutines that take turns
// at each barrier and shuffle. It checks indexing and arithmetic, not speed or a real GPU's memory model.
#pragma once

#include <ucontext.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <vector>

#define __global__
#define __device__
#define __shared__ static
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __CUDA_ARCH__ 900
#define CUDART_VERSION 13000

using std::max;
using std::min;

struct alignas(8) float2 {
  float x, y;
};
struct alignas(16) float4 {
  float x, y, z, w;
};
inline float4 make_float4(float x, float y, float z, float w) { return {x, y, z, w}; }
struct dim3 {
  unsigned x;
  dim3(unsigned x = 1) : x(x) {}
};
inline dim3 threadIdx, blockIdx, blockDim;

template <typename T>
T atomicAdd(T* to, T value) {
  return (*to += value) - value;
}
inline void atomicMax(int* to, int value) { *to = max(*to, value); }
inline float __fmul_rn(float a, float b) { return a * b; }
inline int __float_as_int(float value) { return std::bit_cast<int>(value); }
inline int __popc(unsigned bits) { return std::popcount(bits); }
inline int __ffs(unsigned bits) { return __builtin_ffs(bits); }
inline void atomicAdd(float4* to, float4 v) { *to = {to->x + v.x, to->y + v.y, to->z + v.z, to->w + v.w}; }

namespace emulation {

constexpr int kSharedBytes = 100 * 1024, kStackBytes = 32 * 1024;
extern char* const shared_memory;
inline ucontext_t scheduler, threads[1024];
inline std::function<void()> body;
inline int running, allowed_shared = 48 * 1024;

struct Barrier {
  int waiting = 0, generation = 0;
  void wait(int parties) {
    const int own = generation;
    if (++waiting == parties) waiting = 0, ++generation;
    for (int turns = 0; generation == own; ++turns) {
      if (turns > 1000000) abort();  // some thread never arrives
      swapcontext(&threads[threadIdx.x], &scheduler);
    }
  }
};
inline Barrier block_barrier, warp_barriers[32];

template <typename T>
T shuffle(T value, unsigned from) {
  static T slots[1024];
  slots[threadIdx.x] = value;
  warp_barriers[threadIdx.x / 32].wait(32);
  const T result = slots[from];
  warp_barriers[threadIdx.x / 32].wait(32);
  return result;
}

inline void run_block() {
  static std::vector<char> stacks(1024 * kStackBytes), finished;
  finished.assign(running = blockDim.x, false);
  for (unsigned t = 0; t < blockDim.x; ++t) {
    getcontext(&threads[t]);
    threads[t].uc_stack = {&stacks[t * kStackBytes], 0, kStackBytes};
    threads[t].uc_link = &scheduler;
    makecontext(&threads[t], [] { body(), finished[threadIdx.x] = true, --running; }, 0);
  }
  // Even blocks go forwards and odd ones backwards, so that a missing barrier shows in one of them.
  while (running)
    for (unsigned turn = 0; turn < blockDim.x; ++turn)
      if (!finished[threadIdx.x = blockIdx.x % 2 ? blockDim.x - 1 - turn : turn])
        swapcontext(&scheduler, &threads[threadIdx.x]);
}

}  // namespace emulation

inline void __syncthreads() { emulation::block_barrier.wait(blockDim.x); }
inline int __syncthreads_count(bool vote) {
  static bool votes[1024];
  votes[threadIdx.x] = vote;
  __syncthreads();
  const int count = std::count(votes, votes + blockDim.x, true);
  __syncthreads();
  return count;
}
inline unsigned __ballot_sync(unsigned, bool vote) {
  static bool votes[1024];
  const unsigned warp = threadIdx.x / 32;
  votes[threadIdx.x] = vote;
  emulation::warp_barriers[warp].wait(32);
  unsigned bits = 0;
  for (int lane = 0; lane < 32; ++lane) bits |= unsigned(votes[32 * warp + lane]) << lane;
  emulation::warp_barriers[warp].wait(32);
  return bits;
}
template <typename T>
T __shfl_sync(unsigned, T value, int lane, int width) {
  return emulation::shuffle(value, threadIdx.x / width * width + lane % width);
}
template <typename T>
T __shfl_xor_sync(unsigned, T value, int mask) {
  return emulation::shuffle(value, threadIdx.x ^ mask);
}
template <typename T>
T __shfl_up_sync(unsigned, T value, unsigned step) {
  return emulation::shuffle(value, threadIdx.x % 32 < step ? threadIdx.x : threadIdx.x - step);
}

enum cudaError_t { cudaSuccess, cudaErrorInvalidConfiguration };
enum { cudaDevAttrMaxSharedMemoryPerBlockOptin, cudaFuncAttributeMaxDynamicSharedMemorySize };
using cudaStream_t = void*;
struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  size_t dynamicSmemBytes;
  cudaStream_t stream;
};

inline const char* cudaGetErrorString(cudaError_t) { return "invalid configuration"; }
inline cudaError_t cudaSetDevice(int) { return cudaSuccess; }
inline cudaError_t cudaDeviceGetAttribute(int* value, int, int) {
  *value = getenv("EMULATE_TURING") ? 64 * 1024 : emulation::kSharedBytes;
  return cudaSuccess;
}
template <typename Kernel>
cudaError_t cudaFuncSetAttribute(Kernel, int, int bytes) {
  cudaDeviceGetAttribute(&emulation::allowed_shared, 0, 0);
  return bytes > emulation::allowed_shared ? cudaErrorInvalidConfiguration : cudaSuccess;
}

template <typename Kernel, typename... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, Kernel kernel, Arguments... arguments) {
  using namespace emulation;
  const int bytes = config->dynamicSmemBytes;
  if (getenv("EMULATE_FAILURE") || !config->gridDim.x || bytes > allowed_shared) return cudaErrorInvalidConfiguration;
  allowed_shared = 48 * 1024;
  blockDim = config->blockDim;
  body = [&] { kernel(arguments...); };
  for (blockIdx.x = 0; blockIdx.x < config->gridDim.x; ++blockIdx.x) {
    memset(shared_memory, 0x7f, kSharedBytes);
    run_block();
    if (std::any_of(shared_memory + bytes, shared_memory + kSharedBytes, [](char c) { return c != 0x7f; })) abort();
  }
  return cudaSuccess;
}
