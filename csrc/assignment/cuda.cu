// Optimal assignment by shortest augmenting paths (Jonker and Volgenant), one block per problem.
//
// The smaller side's members, the seekers, are added one at a time. Each search relaxes all members of
// the other side, the places, in parallel.
#include "../common/cuda.cuh"

namespace daod {
namespace {

constexpr int kAssignThreads = 128;

// Entry i serves both seeker i and place i. Thread i % kAssignThreads owns the place's search state.
struct Entry {
  double seeker_price, place_price, distance;
  int row;          // the i-th valid row
  int place;        // the seeker's, or -1
  int seeker;       // the place's, or -1
  int reached_from;
  int settled, unused;
};
static_assert(sizeof(Entry) == 48, "daod.layers.assignment allocates the scratch");

struct Nearest {
  double distance;
  int rank;  // the place, behind all free places if it is taken: a tie then ends the search early

  __device__ __forceinline__ void merge(const Nearest& other) {
    if (other.distance < distance || (other.distance == distance && other.rank < rank)) *this = other;
  }
};

__device__ __forceinline__ Nearest block_nearest(Nearest own) {
  __shared__ Nearest warps[kAssignThreads / kWarp];
  for (int step = kWarp / 2; step; step /= 2)
    own.merge({__shfl_xor_sync(kAllLanes, own.distance, step), __shfl_xor_sync(kAllLanes, own.rank, step)});
  if (threadIdx.x % kWarp == 0) warps[threadIdx.x / kWarp] = own;
  __syncthreads();
  for (int warp = 0; warp < kAssignThreads / kWarp; ++warp) own.merge(warps[warp]);
  __syncthreads();
  return own;
}

__global__ void __launch_bounds__(kAssignThreads)
    solve(const float* __restrict__ costs, const bool* __restrict__ valid, int64_t* result, Entry* entries,
          int images, int slots, int columns) {
  const int size = max(slots, columns), thread = threadIdx.x;
  costs += int64_t(blockIdx.x) * slots * columns, result += int64_t(blockIdx.x) * slots;
  valid += blockIdx.x % images * slots, entries += int64_t(blockIdx.x) * size;

  for (int i = thread; i < size; i += kAssignThreads) entries[i] = {0, 0, 0, 0, -1, -1, 0, 0, 0};
  __syncthreads();
  int rows = 0;
  for (int first = 0; first < slots; first += kWarp) {
    const int lane = thread % kWarp;
    const unsigned used = __ballot_sync(kAllLanes, first + lane < slots && valid[first + lane]);
    if (thread < kWarp && used >> lane & 1) entries[rows + __popc(used & ((1u << lane) - 1))].row = first + lane;
    rows += __popc(used);
  }
  __syncthreads();

  const bool rows_seek = rows <= columns;
  const int seekers = min(rows, columns), places = max(rows, columns);
  for (int newcomer = 0; newcomer < seekers; ++newcomer) {
    for (int p = thread; p < places; p += kAssignThreads) entries[p].distance = INFINITY, entries[p].settled = 0;
    double radius = 0;
    int place = -1;
    for (int seeker = newcomer; seeker >= 0; seeker = entries[place].seeker) {
      const double base = radius - entries[seeker].seeker_price;
      const float* line = costs + (rows_seek ? int64_t(entries[seeker].row) * columns : seeker);
      Nearest nearest{INFINITY, INT_MAX};
      for (int p = thread; p < places; p += kAssignThreads) {
        Entry& entry = entries[p];
        if (entry.settled) continue;
        const double through = base + line[rows_seek ? p : int64_t(entry.row) * columns] - entry.place_price;
        if (through < entry.distance) entry.distance = through, entry.reached_from = seeker;
        nearest.merge({entry.distance, entry.seeker < 0 ? p : p + places});
      }
      nearest = block_nearest(nearest);
      radius = nearest.distance, place = nearest.rank % places;
      if (place % kAssignThreads == thread) entries[place].settled = 1;
    }

    for (int p = thread; p < places; p += kAssignThreads) {
      Entry& entry = entries[p];
      if (!entry.settled || entry.seeker < 0) continue;
      entry.place_price -= radius - entry.distance;
      entries[entry.seeker].seeker_price += radius - entry.distance;
    }
    __syncthreads();
    if (!thread) {
      entries[newcomer].seeker_price += radius;
      while (place >= 0) {
        const int seeker = entries[place].seeker = entries[place].reached_from, left = entries[seeker].place;
        entries[seeker].place = place;
        place = left;
      }
    }
    __syncthreads();
  }
  for (int i = thread; i < rows; i += kAssignThreads)
    result[entries[i].row] = rows_seek ? entries[i].place : entries[i].seeker;
}

}  // namespace
}  // namespace daod

// costs [problems, slots, columns] must be finite. Problem i uses the rows valid[i % images]. Their columns
// go to result [problems, slots]. scratch holds 48 bytes for each of [problems, max(slots, columns)].
DAOD_CUDA_ENTRY assign(const float* costs, const bool* valid, int64_t* result, void* scratch, int64_t problems,
                       int64_t images, int64_t slots, int64_t columns, int64_t device, cudaStream_t stream) {
  using namespace daod;
  return on_device(device, [&] {
    return launch(solve, problems, kAssignThreads, 0, stream, costs, valid, result, static_cast<Entry*>(scratch),
                  int(images), int(slots), int(columns));
  });
}
