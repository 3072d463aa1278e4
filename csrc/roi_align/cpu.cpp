// ROIAlign on one level of a channels-last feature pyramid, for the boxes assigned to that level.
// The sampling rule is torchvision's.
#include <algorithm>
#include <cmath>
#include <vector>

#include "common/cpu.h"

namespace {

struct Geometry {
  int64_t height, width, channels, bins, sampling_ratio, aligned;
  float scale;
};

// Bilinear sampling is separable, so each bin is a short run of weighted cells along each axis.
struct Axis {
  struct Tap {
    int64_t cell;
    float weight;
  };
  std::vector<Tap> taps;
  std::vector<int> starts;  // bin i owns taps[starts[i]] up to taps[starts[i + 1]]

  void add(int64_t cell, float weight) {
    for (int i = std::max(starts.back(), int(taps.size()) - 2); i < int(taps.size()); ++i)
      if (taps[i].cell == cell) {
        taps[i].weight += weight;
        return;
      }
    taps.push_back({cell, weight});
  }

  void plan(float low, float high, int64_t cells, const Geometry& g) {
    const float shift = g.aligned ? 0.5f : 0.f;
    const float start = low * g.scale - shift, extent = high * g.scale - shift - start;
    const float bin = (g.aligned ? extent : std::max(extent, 1.f)) / g.bins;
    const int samples = g.sampling_ratio > 0 ? g.sampling_ratio : bin < 1e6f ? int(std::ceil(bin)) : 0;
    taps.clear();
    starts.assign(1, 0);
    for (int i = 0; i < g.bins; ++i) {
      for (int s = 0; s < samples; ++s) {
        float at = start + i * bin + (s + 0.5f) * bin / samples;
        if (!(at >= -1 && at <= cells)) continue;
        at = std::clamp(at, 0.f, float(cells - 1));
        const int64_t cell = int64_t(at);
        add(cell, (1 - (at - cell)) / samples);
        if (cell + 1 < cells) add(cell + 1, (at - cell) / samples);
      }
      starts.push_back(taps.size());
    }
  }
};

// Forward adds the map's cells to the bins; backward adds the bins to the cells.
DAOD_VECTORISED void transfer(float* map, float* bins, const Axis& rows, const Axis& columns,
                              const Geometry& g, bool backward) {
  for (int i = 0; i < g.bins; ++i)
    for (int j = 0; j < g.bins; ++j) {
      float* bin = bins + (i * g.bins + j) * g.channels;
      for (int y = rows.starts[i]; y < rows.starts[i + 1]; ++y)
        for (int x = columns.starts[j]; x < columns.starts[j + 1]; ++x) {
          float* cell = map + (rows.taps[y].cell * g.width + columns.taps[x].cell) * g.channels;
          const float weight = rows.taps[y].weight * columns.taps[x].weight;
          add_scaled(backward ? cell : bin, backward ? bin : cell, weight, g.channels);
        }
    }
}

}  // namespace

// maps [B, H, W, C], boxes [B, R, 4], levels [B, R], pooled [B, R, bins, bins, C].
// The side that is written must start at zero.
DAOD_EXPORT void roi_align(float* maps, const float* boxes, const int64_t* levels, float* pooled,
                           int64_t level, int64_t images, int64_t rois, int64_t height, int64_t width,
                           int64_t channels, int64_t bins, int64_t sampling_ratio, int64_t aligned,
                           double scale, int64_t backward, int64_t threads) {
  const Geometry g{height, width, channels, bins, sampling_ratio, aligned, float(scale)};
  // In the backward pass one thread owns a whole image: no atomics, and a fixed order of sums.
  const int64_t chunk = backward ? std::max<int64_t>(rois, 1) : 16;
#pragma omp parallel num_threads(threads)
  {
    Axis rows, columns;
#pragma omp for schedule(dynamic, chunk)
    for (int64_t roi = 0; roi < images * rois; ++roi) {
      if (levels[roi] != level) continue;
      const float* box = boxes + 4 * roi;
      columns.plan(box[0], box[2], width, g);
      rows.plan(box[1], box[3], height, g);
      transfer(maps + roi / rois * height * width * channels, pooled + roi * bins * bins * channels, rows,
               columns, g, backward);
    }
  }
}
