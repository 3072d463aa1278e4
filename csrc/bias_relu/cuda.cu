// What follows a convolution, in one pass and in place: its bias, a shortcut and a ReLU.
#include "../common/cuda.cuh"

namespace daod {
namespace {

constexpr int kFinishThreads = 256;

template <typename T, int N>
__global__ void __launch_bounds__(kFinishThreads)
    finish(T* __restrict__ cells, const T* __restrict__ bias, const T* __restrict__ residual, int64_t packs,
           unsigned packs_per_cell) {
  const int64_t pack = int64_t(blockIdx.x) * kFinishThreads + threadIdx.x;
  if (pack >= packs) return;
  const unsigned channel = (blockIdx.x % packs_per_cell * kFinishThreads + threadIdx.x) % packs_per_cell * N;
  const auto own = load_if<T, N>(true, cells + pack * N), shift = load_if<T, N>(true, bias + channel);
  const auto added = load_if<T, N>(residual, residual + pack * N);
  float result[N];
#pragma unroll
  for (int c = 0; c < N; ++c) {
    const float sum = float(own.item[c]) + float(shift.item[c]) + float(added.item[c]);
    result[c] = sum < 0 ? 0 : sum;  // a NaN must reach the trainer
  }
  store(cells + pack * N, result);
}

}  // namespace
}  // namespace daod

// cells and residual, which may be null, hold `count` values with the channels last.
DAOD_CUDA_ENTRY bias_relu(void* cells, const void* bias, const void* residual, int64_t count, int64_t channels,
                          int64_t type, int64_t device, cudaStream_t stream) {
  using namespace daod;
  const bool aligned = (uintptr_t(cells) | uintptr_t(bias) | uintptr_t(residual)) % 16 == 0;
  return on_device(device, [&] {
    return with_type(type, [&](auto zero) {
      using T = decltype(zero);
      constexpr int wide = 16 / sizeof(T);
      const int width = aligned && channels % wide == 0 ? wide : 1;
      return launch(width == 1 ? finish<T, 1> : finish<T, wide>, ceil_div(count / width, kFinishThreads),
                    kFinishThreads, 0, stream, static_cast<T*>(cells), static_cast<const T*>(bias),
                    static_cast<const T*>(residual), count / width, unsigned(channels / width));
    });
  });
}
