#include "cc/view/segments.h"

#include <algorithm>
#include <map>
#include <tuple>

namespace tfs {
namespace {

// So many packed rows' worth of neighbours are packed together.
constexpr int64_t kGroupRows = 32;
// Packed rows with more filler than 1 in this are taken apart, and tried again with the next group.
constexpr int64_t kFullEnough = 128;
constexpr size_t kMostHeldBack = 4 * kGroupRows;

template <typename Count>
std::vector<int64_t> RunningTotals(const Lengths& lengths, Count count) {
  std::vector<int64_t> totals(lengths.size() + 1);
  for (size_t i = 0; i < lengths.size(); ++i) totals[i + 1] = totals[i] + count(lengths[i]);
  return totals;
}

int64_t RowHolding(const std::vector<int64_t>& totals, int64_t number) {
  return std::upper_bound(totals.begin(), totals.end(), number) - totals.begin() - 1;
}

class WindowSegmenter : public Segmenter {
 public:
  WindowSegmenter(const Lengths& lengths, int64_t size, int64_t step)
      : windows_before_(RunningTotals(
            lengths,
            [=](int64_t length) { return length < size ? 0 : (length - size) / step + 1; })),
        window_size_(size),
        step_(step) {}

  int64_t size() const override { return windows_before_.back(); }
  double RowsThatShareReads() const override { return 1; }
  bool makes_crops() const override { return true; }

  void AppendSegments(int64_t window, std::vector<Segment>* segments) const override {
    const int64_t row = RowHolding(windows_before_, window);
    const int64_t begin = (window - windows_before_[row]) * step_;
    segments->push_back({row, {begin, begin + window_size_}});
  }

 private:
  const std::vector<int64_t> windows_before_;
  const int64_t window_size_;
  const int64_t step_;
};

class EndToEndSegmenter : public Segmenter {
 public:
  EndToEndSegmenter(const Lengths& lengths, int64_t length)
      : items_before_(RunningTotals(lengths, [](int64_t own) { return own; })), length_(length) {}

  int64_t size() const override { return (items_before_.back() + length_ - 1) / length_; }
  double RowsThatShareReads() const override { return 1; }

  void AppendSegments(int64_t packed, std::vector<Segment>* segments) const override {
    const int64_t end = std::min((packed + 1) * length_, items_before_.back());
    for (int64_t item = packed * length_; item < end;) {
      const int64_t row = RowHolding(items_before_, item);
      const int64_t first = items_before_[row], last = std::min(items_before_[row + 1], end);
      const bool is_whole = item == first && last == items_before_[row + 1];
      segments->push_back({row, {item - first, last - first}, is_whole});
      item = last;
    }
  }

 private:
  const std::vector<int64_t> items_before_;
  const int64_t length_;
};

// A row that is longer than `length_` fills whole packed rows, and only its rest is packed.
class BestFitSegmenter : public Segmenter {
 public:
  BestFitSegmenter(Lengths lengths, int64_t length)
      : lengths_(std::move(lengths)), length_(length) {
    members_.reserve(lengths_.size());
    std::vector<int64_t> waiting;
    int64_t items = 0;
    for (size_t row = 0; row < lengths_.size(); ++row) {
      for (int64_t begin = 0; begin + length_ <= lengths_[row]; begin += length_) {
        packed_.push_back({static_cast<int64_t>(members_.size()), begin});
        members_.push_back(row);
      }
      if (Rest(row) != 0) waiting.push_back(row);
      items += lengths_[row];
      if (items >= kGroupRows * length_) {
        PackGroup(&waiting, kMostHeldBack);
        items = 0;
      }
    }
    PackGroup(&waiting, 0);
    packed_.push_back({static_cast<int64_t>(members_.size()), kHoldsRests});
  }

  int64_t size() const override { return packed_.size() - 1; }
  double RowsThatShareReads() const override { return 2 * kGroupRows; }

  void AppendSegments(int64_t number, std::vector<Segment>* segments) const override {
    const auto [first, begin] = packed_[number];
    for (int64_t i = first; i < packed_[number + 1].first_member; ++i) {
      const int64_t row = members_[i], length = lengths_[row];
      const Range items =
          begin == kHoldsRests ? Range{length - Rest(row), length} : Range{begin, begin + length_};
      segments->push_back({row, items, items.size() == length});
    }
  }

 private:
  static constexpr int64_t kHoldsRests = -1;

  struct Packed {
    int64_t first_member;
    int64_t begin;  // Where its one segment begins in that member, or kHoldsRests.
  };

  struct Bin {
    int64_t room;
    std::vector<int64_t> rows;
  };

  int64_t Rest(int64_t row) const { return lengths_[row] % length_; }

  std::vector<Bin> Fit(const std::vector<int64_t>& rows) const {
    std::vector<std::pair<int64_t, int64_t>> longest_first;
    for (const int64_t row : rows) longest_first.emplace_back(-Rest(row), row);
    std::sort(longest_first.begin(), longest_first.end());
    std::vector<Bin> bins;
    std::multimap<int64_t, size_t> by_room;
    for (const auto& [negative, row] : longest_first) {
      auto tightest = by_room.lower_bound(-negative);
      if (tightest == by_room.end()) {
        tightest = by_room.emplace(length_, bins.size());
        bins.push_back({length_, {}});
      }
      auto entry = by_room.extract(tightest);
      Bin& bin = bins[entry.mapped()];
      bin.rows.push_back(row);
      entry.key() = bin.room += negative;
      by_room.insert(std::move(entry));
    }
    return bins;
  }

  // The rows of up to `most_held_back` of the emptiest bins go on waiting.
  void PackGroup(std::vector<int64_t>* waiting, size_t most_held_back) {
    std::vector<Bin> bins = Fit(*waiting);
    waiting->clear();
    for (Bin& bin : bins) std::sort(bin.rows.begin(), bin.rows.end());
    std::sort(bins.begin(), bins.end(), [](const Bin& a, const Bin& b) {
      return std::tie(a.room, a.rows[0]) < std::tie(b.room, b.rows[0]);
    });
    for (; most_held_back > 0 && !bins.empty(); --most_held_back, bins.pop_back()) {
      if (bins.back().room * kFullEnough <= length_) break;
      waiting->insert(waiting->end(), bins.back().rows.begin(), bins.back().rows.end());
    }
    std::sort(bins.begin(), bins.end(),
              [](const Bin& a, const Bin& b) { return a.rows[0] < b.rows[0]; });
    for (const Bin& bin : bins) {
      packed_.push_back({static_cast<int64_t>(members_.size()), kHoldsRests});
      members_.insert(members_.end(), bin.rows.begin(), bin.rows.end());
    }
  }

  const Lengths lengths_;
  const int64_t length_;
  std::vector<int64_t> members_;  // The base's rows, for one packed row after the other.
  std::vector<Packed> packed_;
};

}  // namespace

std::unique_ptr<Segmenter> Windows(const Lengths& lengths, int64_t size, int64_t step) {
  return std::make_unique<WindowSegmenter>(lengths, size, step);
}

std::unique_ptr<Segmenter> EndToEnd(const Lengths& lengths, int64_t length) {
  return std::make_unique<EndToEndSegmenter>(lengths, length);
}

std::unique_ptr<Segmenter> BestFit(Lengths lengths, int64_t length) {
  return std::make_unique<BestFitSegmenter>(std::move(lengths), length);
}

}  // namespace tfs
