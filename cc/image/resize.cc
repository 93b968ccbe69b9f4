#include "cc/image/resize.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

namespace tfs {
namespace {

// The weights of one result add up to this, so that its sum fits 16 bits.
constexpr int kWhole = 256;
constexpr uint16_t kHalf = kWhole / 2;

// Each byte of a pixel has a lane.
using Lanes = uint16_t __attribute__((vector_size(8)));
constexpr int kLanes = 4;

// For each new pixel of an axis, the weights of `taps` old ones.
struct Filter {
  explicit Filter(const Axis& axis);

  int64_t low, high;  // It reads only the pixels from `low` up to `high`.
  int64_t taps;
  std::vector<int64_t> firsts;  // They count from `low`.
  std::vector<uint16_t> weights;
};

Filter::Filter(const Axis& axis) : low(std::floor(axis.start)), high(std::ceil(axis.end)) {
  const double step = (axis.end - axis.start) / axis.new_size, reach = std::max(step, 1.0);
  taps = std::min<int64_t>(std::ceil(2 * reach), high - low);
  firsts.resize(axis.new_size);
  weights.resize(axis.new_size * taps);
  std::vector<double> sums(taps);
  for (int64_t i = 0; i < axis.new_size; ++i) {
    // The explicit fma rounds alike where the compiler would fuse these, and where it would not.
    const double center = std::fma(i + 0.5, step, axis.start) - 0.5;
    const int64_t first = std::clamp<int64_t>(std::floor(center - reach) + 1, low, high - taps);
    double sum = 0;
    for (int64_t k = 0; k < taps; ++k) {
      sums[k] = sum += std::max(reach - std::abs(first + k - center), 0.0);
    }
    const int64_t place = axis.is_reversed ? axis.new_size - 1 - i : i;
    firsts[place] = first - low;
    // Rounding the running sums keeps the total exact, however small each weight is.
    for (int64_t k = 0, given = 0; k < taps; ++k) {
      const int64_t so_far = sums[k] * kWhole / sum + 0.5;
      weights[place * taps + k] = so_far - given;
      given = so_far;
    }
  }
}

// Blends `size` bytes of each of `taps` rows, which lie `stride` bytes apart.
void BlendRows(const uint8_t* __restrict in, int64_t stride, const uint16_t* weights, int64_t taps,
               int64_t size, uint16_t* __restrict out) {
  std::fill_n(out, size, kHalf);
  for (int64_t k = 0; k < taps; ++k, in += stride) {
    const uint16_t weight = weights[k];
    if (weight == 0) continue;
    for (int64_t x = 0; x < size; ++x) out[x] += weight * in[x];
  }
  for (int64_t x = 0; x < size; ++x) out[x] /= kWhole;
}

// Both rows need room for the spare lanes of their last pixel. `kTaps` is 0 if it is not known.
template <int kTaps>
void BlendColumns(const uint16_t* in, int channels, const Filter& filter, const Lanes* weights,
                  uint16_t* out) {
  const int64_t taps = kTaps == 0 ? filter.taps : kTaps;
  for (const int64_t first : filter.firsts) {
    Lanes sum = Lanes{} + kHalf;
    for (int64_t k = 0; k < taps; ++k) {
      Lanes pixel;
      std::memcpy(&pixel, in + (first + k) * channels, sizeof(pixel));
      sum += pixel * *weights++;
    }
    std::memcpy(out, &sum, sizeof(sum));
    out += channels;
  }
}

}  // namespace

void Resize(const uint8_t* pixels, int channels, const Axis& rows, const Axis& columns,
            uint8_t* __restrict out) {
  const Filter down(rows), across(columns);
  const int64_t stride = columns.size * channels, size = (across.high - across.low) * channels;
  const int64_t new_size = columns.new_size * channels;
  std::vector<Lanes> weights(across.weights.size());
  for (size_t i = 0; i < weights.size(); ++i) weights[i] = Lanes{} + across.weights[i];

  constexpr decltype(&BlendColumns<0>) kUnrolled[] = {
      BlendColumns<0>, BlendColumns<1>, BlendColumns<2>, BlendColumns<3>,
      BlendColumns<4>, BlendColumns<5>, BlendColumns<6>};
  const auto blend_columns = kUnrolled[across.taps <= 6 ? across.taps : 0];
  std::vector<uint16_t> blended(size + kLanes), sums(new_size + kLanes);
  pixels += down.low * stride + across.low * channels;
  for (int64_t y = 0; y < rows.new_size; ++y, out += new_size) {
    BlendRows(pixels + down.firsts[y] * stride, stride, &down.weights[y * down.taps], down.taps,
              size, blended.data());
    blend_columns(blended.data(), channels, across, weights.data(), sums.data());
    const uint16_t* const row = sums.data();
    for (int64_t x = 0; x < new_size; ++x) out[x] = row[x] / kWhole;
  }
}

}  // namespace tfs
