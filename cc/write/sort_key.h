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

// Deals the items to bins by their `key`, so that each lies only a few places from its own.
template <typename Item>
void SortRoughly(Item* begin, Item* end) {
  constexpr int kFewItems = 24, kMostBits = 16;
  if (end - begin <= kFewItems) return;
  uint64_t least = begin->key, most = begin->key;
  for (const Item* item = begin; item != end; ++item) {
    least = std::min(least, item->key);
    most = std::max(most, item->key);
  }
  if (least == most) return;
  // With more bins than items, most items have a bin to themselves.
  const int bits = std::min(kMostBits, 64 - __builtin_clzll(end - begin));
  const int shift = std::max(64 - __builtin_clzll(most - least) - bits, 0);
  const auto bin_of = [=](uint64_t key) { return (key - least) >> shift; };

  // Where each bin starts, and once it is filled, where it ends.
  std::vector<size_t> next(bin_of(most) + 2);
  for (const Item* item = begin; item != end; ++item) ++next[bin_of(item->key) + 1];
  std::partial_sum(next.begin(), next.end(), next.begin());
  for (const Item& item : std::vector<Item>(begin, end)) begin[next[bin_of(item.key)]++] = item;
  size_t start = 0;
  for (const size_t stop : next) {
    if (stop - start > kFewItems) SortRoughly(begin + start, begin + stop);
    start = stop;
  }
}

// Sorts items by their `key`, and takes as much memory again meanwhile. Keys that are spread evenly
// cost few comparisons whose outcome the CPU cannot foresee.
template <typename Item>
void SortByKey(Item* begin, Item* end) {
  SortRoughly(begin, end);
  for (Item* unsorted = begin; unsorted != end; ++unsorted) {
    const Item item = *unsorted;
    Item* place = unsorted;
    for (; place != begin && place[-1].key > item.key; --place) *place = place[-1];
    *place = item;
  }
}

}  // namespace tfs

#endif  // TFS_CC_WRITE_SORT_KEY_H_
