// Shared by the CUDA kernels. Their arithmetic is at least fp32, whatever the tensors' type.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <climits>
#include <cstdint>

// An entry point returns null or the error's text. Its last arguments are the device and the stream.
#define DAOD_CUDA_ENTRY extern "C" __attribute__((visibility("default"))) const char*

namespace daod {

constexpr int kWarp = 32;
constexpr unsigned kAllLanes = 0xffffffffu;

inline int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

template <typename Kernel, typename... Arguments>
cudaError_t launch(Kernel kernel, int64_t blocks, int threads, size_t shared_bytes, cudaStream_t stream,
                   Arguments... arguments) {
  if (!blocks) return cudaSuccess;
  if (blocks > INT_MAX) return cudaErrorInvalidConfiguration;
  cudaLaunchConfig_t config = {};
  config.gridDim = dim3(blocks);
  config.blockDim = dim3(threads);
  config.dynamicSmemBytes = shared_bytes;
  config.stream = stream;
  return cudaLaunchKernelEx(&config, kernel, arguments...);
}

template <typename Work>
const char* on_device(int64_t device, Work work) {
  cudaError_t error = cudaSetDevice(device);
  if (!error) error = work();
  return error ? cudaGetErrorString(error) : nullptr;
}

// Calls `work` with a value of the type that daod.layers.native.CUDA_TYPES lists at this index.
template <typename Work>
cudaError_t with_type(int64_t type, Work work) {
  return type == 0 ? work(float()) : type == 1 ? work(__half()) : work(__nv_bfloat16());
}

// N channels that move in one instruction.
template <typename T, int N>
struct alignas(N * sizeof(T)) Pack {
  T item[N];
};

template <typename T, int N>
__device__ __forceinline__ Pack<T, N> load_if(bool wanted, const T* pointer) {
  Pack<T, N> pack = {};
  if (wanted) pack = *reinterpret_cast<const Pack<T, N>*>(pointer);
  return pack;
}

template <typename T, int N>
__device__ __forceinline__ void store(T* pointer, const float (&values)[N]) {
  Pack<T, N> pack;
#pragma unroll
  for (int c = 0; c < N; ++c) pack.item[c] = T(values[c]);
  *reinterpret_cast<Pack<T, N>*>(pointer) = pack;
}

template <int N>
__device__ __forceinline__ void atomic_add(float* to, const float (&from)[N]) {
#if __CUDA_ARCH__ >= 900 && CUDART_VERSION >= 12010
  if constexpr (N == 4) {
    atomicAdd(reinterpret_cast<float4*>(to), make_float4(from[0], from[1], from[2], from[3]));
  } else
#endif
  {
#pragma unroll
    for (int c = 0; c < N; ++c) atomicAdd(to + c, from[c]);
  }
}

}  // namespace daod
