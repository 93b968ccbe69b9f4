#include "cc/write/splitter.h"

#include <algorithm>
#include <iterator>
#include <numeric>

#include "cc/base/random.h"
#include "cc/base/text.h"
#include "cc/example/canonical.h"
#include "cc/frame/crc32c.h"

namespace tfs {
namespace {

// Each run of this many rows is divided by the fractions, so even a small set gets its shares.
constexpr uint64_t kRunRows = 100;

double Fraction(uint64_t bits) { return (bits >> 11) * 0x1p-53; }

uint64_t Hash(uint64_t seed, std::string_view bytes) {
  uint64_t hash = Derive(seed, bytes.size());
  for (size_t at = 0; at < bytes.size(); at += 8) {
    uint64_t word = 0;
    Copy(bytes.substr(at, 8), reinterpret_cast<char*>(&word));
    hash = Mix(hash ^ word);
  }
  return hash;
}

}  // namespace

Splitter::Splitter(const std::vector<double>& fractions, uint64_t seed,
                   std::optional<std::string> key, uint64_t first_row)
    : seed_(seed), key_(std::move(key)), first_row_(first_row) {
  std::partial_sum(fractions.begin(), fractions.end() - 1, std::back_inserter(bounds_));
}

uint8_t Splitter::SplitAt(double place) const {
  return std::upper_bound(bounds_.begin(), bounds_.end(), place) - bounds_.begin();
}

Status Splitter::Assign(std::string_view frames, uint64_t row, std::vector<uint8_t>* splits) const {
  if (key_) return AssignByValue(frames, row, splits);
  AssignByNumber(first_row_ + row, splits);
  return {};
}

void Splitter::AssignByNumber(uint64_t row, std::vector<uint8_t>* splits) const {
  for (size_t done = 0; done < splits->size();) {
    const uint64_t key = Derive(seed_, (row + done) / kRunRows);
    uint8_t run[kRunRows];
    const double offset = Fraction(Derive(key, 0));
    for (uint64_t i = 0; i < kRunRows; ++i) run[i] = SplitAt((i + offset) / kRunRows);
    Shuffle(Derive(key, 1), run, kRunRows);
    for (uint64_t i = (row + done) % kRunRows; i < kRunRows && done < splits->size(); ++i) {
      (*splits)[done++] = run[i];
    }
  }
}

Status Splitter::AssignByValue(std::string_view frames, uint64_t row,
                               std::vector<uint8_t>* splits) const {
  std::string value;
  for (uint8_t& split : *splits) {
    const size_t size = FrameSize(frames.data());
    if (!FindScalar(frames.substr(kFrameHeader, size - kFrameOverhead), *key_, &value)) {
      return InvalidArgument("the splits go by the feature ", Quote(*key_), ", but in row ", row,
                             " it is missing or is not one value");
    }
    split = SplitAt(Fraction(Hash(seed_, value)));
    frames.remove_prefix(size);
    ++row;
  }
  return {};
}

}  // namespace tfs
