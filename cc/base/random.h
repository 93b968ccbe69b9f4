// Randomness that is the same on every CPU and with every standard library. Users rely on an order
// being repeatable, so a change to any constant here is a change of behaviour.

#ifndef TFS_CC_BASE_RANDOM_H_
#define TFS_CC_BASE_RANDOM_H_

#include <cstdint>
#include <utility>

namespace tfs {

inline constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;

// SplitMix64's step: a bijection in which every bit of the input moves every bit of the output.
inline uint64_t Mix(uint64_t value) {
  value += kGoldenRatio;
  value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9;
  value = (value ^ value >> 27) * 0x94D049BB133111EB;
  return value ^ value >> 31;
}

// A new key, which is independent of the others that `key` gives.
inline uint64_t Derive(uint64_t key, uint64_t number) { return Mix(Mix(key) + number); }

// Scales random bits to a number below `limit`.
inline uint64_t Below(uint64_t bits, uint64_t limit) {
  return static_cast<__uint128_t>(bits) * limit >> 64;
}

// A uniform shuffle, by Fisher and Yates.
template <typename T>
void Shuffle(uint64_t key, T* items, uint64_t count) {
  const uint64_t stream = Mix(key);
  for (uint64_t i = 1; i < count; ++i) std::swap(items[i], items[Below(Mix(stream + i), i + 1)]);
}

// Where a random permutation of the numbers below `size` takes `index`. It needs no memory: a
// Feistel network permutes a slightly larger range, and is applied until the result is in range.
inline uint64_t Permute(uint64_t key, uint64_t size, uint64_t index) {
  if (size == 1) return 0;
  // With fewer bits, the network could reach too few of the permutations.
  int half = 3;
  while ((size - 1) >> 2 * half != 0) ++half;
  const uint64_t mask = (uint64_t{1} << half) - 1;
  do {
    uint64_t left = index >> half, right = index & mask;
    for (uint64_t round = 0; round < 8; ++round) {
      left = std::exchange(right, (left + Mix(key ^ (right << 3 | round))) & mask);
    }
    index = left << half | right;
  } while (index >= size);
  return index;
}

}  // namespace tfs

#endif  // TFS_CC_BASE_RANDOM_H_
