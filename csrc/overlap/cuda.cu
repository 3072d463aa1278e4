// The label that each anchor or proposal overlaps most, without the matrix of all pairs.
#include "../common/boxes.cuh"

namespace daod {
namespace {

constexpr int kOverlapThreads = 256;

// The first pass finds each candidate's best label and each label's best IoU. The second, with
// `is_labels_best`, marks the candidates that reach the latter.
__global__ void __launch_bounds__(kOverlapThreads)
    compare(const float4* __restrict__ candidates, const float4* __restrict__ labels,
            const bool* __restrict__ valid, float* best_iou, int64_t* best_label, float* labels_iou,
            bool* is_labels_best, int count, int slots, int64_t candidate_stride, int blocks_per_image) {
  const int64_t image = blockIdx.x / blocks_per_image;
  const int index = blockIdx.x % blocks_per_image * kOverlapThreads + threadIdx.x, lane = threadIdx.x % kWarp;
  const float4 box = candidates[image * candidate_stride + min(index, count - 1)];
  labels += image * slots, valid += image * slots, labels_iou += image * slots;
  float best = 0;
  int label = 0;
  bool reached = false;
  for (int first = 0; first < slots; first += kWarp) {
    unsigned left = __ballot_sync(kAllLanes, first + lane < slots && valid[first + lane]);
    for (; left; left &= left - 1) {
      const int slot = first + __ffs(left) - 1;
      const float overlap = iou(labels[slot], box);
      if (overlap > best) best = overlap, label = slot;
      if (overlap > 0 && overlap >= labels_iou[slot]) {
        reached = true;
        // Positive floats are ordered as their bits are.
        if (!is_labels_best) atomicMax(reinterpret_cast<int*>(labels_iou + slot), __float_as_int(overlap));
      }
    }
  }
  if (index >= count) return;
  const int64_t own = image * count + index;
  if (is_labels_best)
    is_labels_best[own] = reached;
  else
    best_iou[own] = best, best_label[own] = label;
}

}  // namespace
}  // namespace daod

// candidates is [images, count], or [count] with a stride of 0. labels, valid and labels_iou, which must
// start at zero, are [images, slots]. The other three are [images, count].
DAOD_CUDA_ENTRY best_overlaps(const float4* candidates, const float4* labels, const bool* valid, float* best_iou,
                              int64_t* best_label, float* labels_iou, bool* is_labels_best, int64_t images,
                              int64_t count, int64_t slots, int64_t candidate_stride, int64_t device,
                              cudaStream_t stream) {
  using namespace daod;
  const int blocks_per_image = ceil_div(count, kOverlapThreads);
  const auto pass = [&](bool* marks) {
    return launch(compare, images * blocks_per_image, kOverlapThreads, 0, stream, candidates, labels, valid,
                  best_iou, best_label, labels_iou, marks, int(count), int(slots), candidate_stride,
                  blocks_per_image);
  };
  return on_device(device, [&] {
    const cudaError_t error = pass(nullptr);
    return error || !is_labels_best ? error : pass(is_labels_best);
  });
}
