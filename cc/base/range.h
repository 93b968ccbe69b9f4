// A run of consecutive numbers, such as those of rows or of records.

#ifndef TFS_CC_BASE_RANGE_H_
#define TFS_CC_BASE_RANGE_H_

#include <algorithm>
#include <cstdint>

namespace tfs {

struct Range {
  int64_t begin;
  int64_t end;

  int64_t size() const { return end - begin; }
  bool Has(int64_t number) const { return begin <= number && number < end; }
};

// If they have nothing in common, its size is zero or negative.
inline Range Overlap(Range a, Range b) {
  return {std::max(a.begin, b.begin), std::min(a.end, b.end)};
}

// One of the parts of the numbers below `total`, which differ in size by at most one.
inline Range PartOf(int64_t total, int64_t part, int64_t num_parts) {
  const __int128_t wide = total;
  return {static_cast<int64_t>(wide * part / num_parts),
          static_cast<int64_t>(wide * (part + 1) / num_parts)};
}

// Which of those parts has this number.
inline int64_t PartHolding(int64_t total, int64_t number, int64_t num_parts) {
  return (static_cast<__int128_t>(number + 1) * num_parts - 1) / total;
}

inline int64_t DivideUp(int64_t a, int64_t b) { return (a + b - 1) / b; }

}  // namespace tfs

#endif  // TFS_CC_BASE_RANGE_H_
