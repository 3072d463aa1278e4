// Greedy non-maximum suppression, one block per image.
//
// The block takes the candidates in order, a warp's worth at a time, and tests them against the survivors
// so far. So it needs no matrix of all pairs, and it stops as soon as it has enough.
#include "../common/boxes.cuh"

namespace daod {
namespace {

__global__ void __launch_bounds__(kWarp* kWarp)
    suppress(const float4* __restrict__ boxes, const int64_t* __restrict__ groups, const bool* __restrict__ valid,
             const int64_t* __restrict__ order, int64_t* kept, float4* kept_boxes, int* kept_groups, int count,
             int limit, float threshold) {
  __shared__ unsigned overlapped[kWarp], beaten[kWarp];  // for each warp, a bit per lane
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
  const int64_t row = int64_t(blockIdx.x) * count, output_row = int64_t(blockIdx.x) * limit;
  kept += output_row, kept_boxes += output_row, kept_groups += output_row;

  for (int first = 0, survivors = 0; first < count && survivors < limit; first += kWarp) {
    const int64_t index = order[row + min(first + lane, count - 1)];
    const bool real = first + lane < count && valid[row + index];
    const float4 box = boxes[row + index];
    const int group = groups[row + index];
    unsigned alive = __ballot_sync(kAllLanes, real);
    if (!alive) break;

    bool lost = false;
#pragma unroll 4
    for (int other = warp; other < survivors; other += kWarp) {
      const float4 survivor = kept_boxes[other];
      lost |= kept_groups[other] == group && iou(survivor, box) > threshold;
    }
    const auto from_own_lane = [&](auto value) { return __shfl_sync(kAllLanes, value, warp, kWarp); };
    const float4 own = make_float4(from_own_lane(box.x), from_own_lane(box.y), from_own_lane(box.z),
                                   from_own_lane(box.w));
    const bool overlaps = from_own_lane(group) == group && lane > warp && iou(own, box) > threshold;
    const unsigned lost_lanes = __ballot_sync(kAllLanes, lost), later_lanes = __ballot_sync(kAllLanes, overlaps);
    if (!lane) beaten[warp] = lost_lanes, overlapped[warp] = later_lanes;
    __syncthreads();

    if (!warp) {
#pragma unroll
      for (int w = 0; w < kWarp; ++w) alive &= ~beaten[w];
#pragma unroll
      for (int w = 0; w < kWarp; ++w) alive &= ~(alive >> w & 1 ? overlapped[w] : 0);
      const int slot = survivors + __popc(alive & ((1u << lane) - 1));
      if (alive >> lane & 1 && slot < limit) kept[slot] = index, kept_boxes[slot] = box, kept_groups[slot] = group;
    }
    survivors += __syncthreads_count(!warp && alive >> lane & 1);
  }
}

}  // namespace
}  // namespace daod

// boxes, groups, valid and order are [images, count]; `order` lists the valid boxes first, best first.
// kept [images, limit] gets the survivors' indices. kept_boxes and kept_groups are scratch of that shape.
DAOD_CUDA_ENTRY nms(const float4* boxes, const int64_t* groups, const bool* valid, const int64_t* order,
                    int64_t* kept, float4* kept_boxes, int* kept_groups, int64_t images, int64_t count,
                    int64_t limit, double threshold, int64_t device, cudaStream_t stream) {
  using namespace daod;
  return on_device(device, [&] {
    return launch(suppress, images, kWarp * kWarp, 0, stream, boxes, groups, valid, order, kept, kept_boxes,
                  kept_groups, int(count), int(limit), float(threshold));
  });
}
