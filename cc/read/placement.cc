#include "cc/read/placement.h"

#include "cc/base/random.h"

namespace tfs {
namespace {

// Returns the blocks that are woven together with this one.
Range StrandsAround(const Placement& placement, int64_t block, int64_t num_blocks) {
  // What is left over after the whole blocks stays as it is.
  if (placement.most_strands == 1 || block == num_blocks) return {block, block + 1};
  const int64_t num_strata = placement.num_strata;
  const Range stratum = PartOf(num_blocks, PartHolding(num_blocks, block, num_strata), num_strata);
  const int64_t size = stratum.size(), count = DivideUp(size, placement.most_strands);
  const Range within = PartOf(size, PartHolding(size, block - stratum.begin, count), count);
  return {stratum.begin + within.begin, stratum.begin + within.end};
}

}  // namespace

std::vector<int64_t> Placement::RowsAt(const Records& set, Range places) const {
  std::vector<int64_t> rows;
  rows.reserve(places.size());
  for (int64_t place = places.begin; place < places.end;) {
    const int64_t block = place / block_size;
    const Range strands = StrandsAround(*this, block, set.size() / block_size);
    const int64_t width = strands.size(), end = std::min(places.end, (block + 1) * block_size);
    int64_t cell = strands.begin * block_size + place % block_size * width;
    for (; place < end; ++place, cell += width) {
      const int64_t turned = block - strands.begin + Below(Mix(cells_key + cell), width);
      const int64_t row = rotation + cell + (turned < width ? turned : turned - width);
      rows.push_back(set.RowOf(row < set.size() ? row : row - set.size()));
    }
  }
  if (set.repeats_vary()) {
    for (int64_t& row : rows) row = set.StandIn(row, repeats_key);
  }
  return rows;
}

}  // namespace tfs
