// An empty kernel. Whether it compiles tells if a toolkit is whole, and whether it launches if a GPU fits.
#include "../common/cuda.cuh"

namespace daod {
namespace {

__global__ void nothing(int) {}

}  // namespace
}  // namespace daod

DAOD_CUDA_ENTRY probe(int64_t device, cudaStream_t stream) {
  using namespace daod;
  return on_device(device, [&] { return launch(nothing, 1, kWarp, 0, stream, 0); });
}
