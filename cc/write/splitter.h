#ifndef TFS_CC_WRITE_SPLITTER_H_
#define TFS_CC_WRITE_SPLITTER_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cc/base/status.h"

namespace tfs {

inline constexpr size_t kMaxSplits = 256;

// Decides which split each record belongs to. Users append to splits over years, so any change to
// the result would let a group leak from one split into another. Safe from any number of threads.
class Splitter {
 public:
  // The `fractions` sum to 1. With a `key`, that feature's value decides. Otherwise the record's
  // number does, which counts from `first_row`.
  Splitter(const std::vector<double>& fractions, uint64_t seed, std::optional<std::string> key,
           uint64_t first_row);

  // Sets a split for each of these whole frames, which follow `row` earlier ones.
  Status Assign(std::string_view frames, uint64_t row, std::vector<uint8_t>* splits) const;

 private:
  uint8_t SplitAt(double place) const;
  void AssignByNumber(uint64_t row, std::vector<uint8_t>* splits) const;
  Status AssignByValue(std::string_view frames, uint64_t row, std::vector<uint8_t>* splits) const;

  std::vector<double> bounds_;  // Where each split but the last ends, between 0 and 1.
  const uint64_t seed_;
  const std::optional<std::string> key_;
  const uint64_t first_row_;
};

}  // namespace tfs

#endif  // TFS_CC_WRITE_SPLITTER_H_
