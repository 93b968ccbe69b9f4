// The key by which a shuffle sorts. It follows from a row's number alone, so every way to shuffle
// gives the same order.

#ifndef TFS_CC_WRITE_SORT_KEY_H_
#define TFS_CC_WRITE_SORT_KEY_H_

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <vector>

#include "cc/base/random.h"

namespace tfs {

// Gives each row's number a key of its own.
class SortKey {
 public:
  static SortKey Shuffled(uint64_t seed, uint64_t first_row) {
    SortKey key;
    key.stream_ = Derive(seed, first_row);
    return key;
  }

  static SortKey InOrder(uint64_t num_rows) {
    SortKey key;
    key.shift_ = __builtin_clzll(num_rows | 1);
    return key;
  }

  // Shuffled keys are the outputs of SplitMix64, of which no two are equal.
  uint64_t operator()(uint64_t row) const {
    return shift_ >= 0 ? row << shift_ : Mix(stream_ + row * kGoldenRatio);
  }

 private:
  uint64_t stream_ = 0;
  int shift_ = -1;  // Of the row's number, if the key is to keep the order.
};

// Sorts items by their `key`, in place. Keys that are spread evenly cost few comparisons, since the
// items are first dealt to bins by their leading bits.
template <typename Item>
void SortByKey(Item* begin, Item* end) {
  constexpr int kMostBits = 10;
  if (end - begin <= 24) {
    std::sort(begin, end, [](const Item& a, const Item& b) { return a.key < b.key; });
    return;
  }
  uint64_t differing = 1;
  for (const Item* item = begin; item != end; ++item) differing |= item->key ^ begin->key;
  const int bits = std::min(kMostBits, 63 - __builtin_clzll(end - begin));
  const int shift = std::max(64 - __builtin_clzll(differing) - bits, 0);
  const size_t num_bins = size_t{1} << bits;
  const auto bin_of = [&](const Item& item) { return item.key >> shift & (num_bins - 1); };

  std::vector<size_t> starts(num_bins + 1);
  for (const Item* item = begin; item != end; ++item) ++starts[bin_of(*item) + 1];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  std::vector<size_t> next = starts;
  for (size_t bin = 0; bin < num_bins; ++bin) {
    // Each swap puts one item into its bin for good.
    while (next[bin] < starts[bin + 1]) {
      Item& item = begin[next[bin]];
      std::swap(item, begin[next[bin_of(item)]++]);
    }
    if (shift > 0) SortByKey(begin + starts[bin], begin + starts[bin + 1]);
  }
}

}  // namespace tfs

#endif  // TFS_CC_WRITE_SORT_KEY_H_
