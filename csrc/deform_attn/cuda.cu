// Multi-scale deformable attention on NVIDIA GPUs: the entry point, and the choice of launch shapes.
#include "gather.cuh"
#include "scatter.cuh"

namespace daod {
namespace {

struct Call {
  void *value, *output;
  const float2* locations;
  const float* weights;
  float* grad_value;
  float2* grad_locations;
  float* grad_weights;
  Sizes sizes;
  int device;
  cudaStream_t stream;
};

// The smallest power of two, up to a warp, that covers a head.
int lanes_for(int packs) {
  int lanes = 1;
  while (lanes < packs && lanes < kWarp) lanes *= 2;
  return lanes;
}

template <typename T, int N>
cudaError_t launch_gather(const Call& c) {
  const Sizes& s = c.sizes;
  const int lanes = lanes_for(s.channels / N), blocks_per_map = ceil_div(s.queries, kGatherThreads / lanes);
  return launch(c.grad_value ? gather<T, N, true> : gather<T, N, false>,
                int64_t(s.batch) * s.heads * blocks_per_map, kGatherThreads, 0, c.stream, (const T*)c.value,
                c.locations, c.weights, (T*)c.output, c.grad_locations, c.grad_weights, s, lanes, blocks_per_map);
}

template <typename T, int N>
cudaError_t launch_scatter(const Call& c) {
  const Sizes& s = c.sizes;
  const int64_t samples = int64_t(s.queries) * s.points;
  int limit = 0;
  if (auto error = cudaDeviceGetAttribute(&limit, cudaDevAttrMaxSharedMemoryPerBlockOptin, c.device)) return error;
  // Longer runs merge more atomics, but Turing lacks the shared memory and a decoder the samples.
  const bool roomy = limit >= int(scatter_shared_bytes(kMaxScatterThreads));
  const int threads = kMaxScatterThreads / (roomy && samples >= kMaxScatterThreads * kSamplesPerThread ? 1 : 2);
  const int runs = ceil_div(samples, threads * kSamplesPerThread), bytes = scatter_shared_bytes(threads);
  if (threads == kMaxScatterThreads)
    if (auto error = cudaFuncSetAttribute(scatter<T, N>, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes))
      return error;
  return launch(scatter<T, N>, int64_t(s.batch) * s.heads * runs * s.levels, threads, bytes, c.stream,
                (const T*)c.output, c.locations, c.weights, c.grad_value, s, lanes_for(s.channels / N), runs);
}

template <typename T>
cudaError_t run(const Call& c) {
  constexpr int wide = 16 / sizeof(T);
  const int channels = (uintptr_t(c.value) | uintptr_t(c.output)) % 16 ? 1 : c.sizes.channels;  // for packing
  const cudaError_t error = channels % wide ? launch_gather<T, 1>(c) : launch_gather<T, wide>(c);
  if (error || !c.grad_value) return error;
  return channels % 4 ? launch_scatter<T, 1>(c) : launch_scatter<T, 4>(c);
}

}  // namespace
}  // namespace daod

// Forward if grad_value is null. Otherwise `output` is the output's gradient, and grad_value is fp32 and
// must start at zero. `shapes` is in host memory. No size may be zero.
DAOD_CUDA_ENTRY deform_attn(
    void* value, const float2* locations, const float* weights, void* output, float* grad_value,
    float2* grad_locations, float* grad_weights, const int64_t* shapes, int64_t batch, int64_t cells,
    int64_t heads, int64_t channels, int64_t queries, int64_t levels, int64_t points, int64_t type,
    int64_t device, cudaStream_t stream) {
  using namespace daod;
  if (levels > kMaxLevels || cells * heads * channels > INT_MAX / 4 || queries * points > INT_MAX / 2)
    return "the input is too large";
  Call call{value, output, locations, weights, grad_value, grad_locations, grad_weights, {}, int(device), stream};
  call.sizes = {int(batch), int(cells), int(heads), int(channels), int(queries), int(levels), int(points), {}};
  for (int l = 0, start = 0; l < levels; ++l) {
    call.sizes.level[l] = {int(shapes[2 * l]), int(shapes[2 * l + 1]), start};
    start += shapes[2 * l] * shapes[2 * l + 1];
  }
  return on_device(device, [&] { return with_type(type, [&](auto zero) { return run<decltype(zero)>(call); }); });
}
