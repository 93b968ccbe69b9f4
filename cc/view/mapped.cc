#include "cc/view/mapped.h"

#include <cstdlib>

#include "cc/base/random.h"
#include "cc/read/weigh.h"

namespace tfs {
namespace {

constexpr size_t kSampledGaps = 1024;

// Returns `(value * times + plus) / over`. None is negative.
int64_t Scaled(int64_t value, int64_t times, int64_t plus, int64_t over) {
  const __uint128_t wide = static_cast<__uint128_t>(value) * times + plus;
  // A division of 128 bits is far slower.
  return wide >> 64 == 0 ? static_cast<uint64_t>(wide) / over : wide / over;
}

// Returns how far a row usually lies from the one before it.
int64_t MedianGap(const Rows& rows) {
  Rows gaps;
  for (size_t i = 0; rows.size() > 1 && i < kSampledGaps; ++i) {
    const size_t at = Below(Mix(i), rows.size() - 1);
    gaps.push_back(std::abs(rows[at + 1] - rows[at]));
  }
  std::sort(gaps.begin(), gaps.end());
  return gaps.empty() ? 1 : gaps[gaps.size() / 2];
}

// Row i is row `row_at(i)` of the base. Neighbours usually lie `gap` rows apart there.
template <typename RowAt>
class Mapped : public View {
 public:
  Mapped(SharedRecords base, int64_t size, int64_t gap, RowAt row_at)
      : base_(std::move(base)), row_at_(std::move(row_at)) {
    size_ = size;
    record_bytes_ = base_->record_bytes();
    restart_bytes_ = ScaledRestartBytes(*base_, std::min(size / (base_->size() + 1e-9), 1.0));
    crop_growth_ = base_->crop_growth() / std::max<int64_t>(gap, 1);
    is_remote_ = base_->is_remote();
  }

  Weight WeighRows(const Rows& rows) const override {
    return WeighGathered(*base_, BaseRows(rows));
  }

  void Foresee(Range places) const override { ForeseeRow(*base_, row_at_(places.begin)); }

  Status Make(const Rows& rows, Framer& framer) const override {
    return framer.Gather(base_, BaseRows(rows));
  }

  Status Blame(int64_t place, const Status& status) const override {
    return base_->Blame(base_->PlaceOf(row_at_(place)), status);
  }

 protected:
  Rows BaseRows(Rows rows) const {
    for (int64_t& row : rows) row = row_at_(row);
    return rows;
  }

  const SharedRecords base_;
  const RowAt row_at_;
};

template <typename RowAt>
SharedRecords NewMapped(SharedRecords base, int64_t size, int64_t gap, RowAt row_at) {
  return std::make_shared<Mapped<RowAt>>(std::move(base), size, gap, std::move(row_at));
}

// `whole` rows go round the base, and the `rest` are spread over it. If those were its first rows,
// sorted data would lose its balance.
struct Rounds {
  int64_t operator()(int64_t row) const {
    return row < whole ? row % round : Scaled(2 * (row - whole) + 1, round, 0, 2 * rest);
  }

  int64_t round, whole, rest;
};

class Repeated : public Mapped<Rounds> {
 public:
  Repeated(const SharedRecords& base, int64_t size)
      : Mapped(base, size, 1, {base->size(), size - size % base->size(), size % base->size()}) {
    repeats_vary_ = row_at_.rest != 0 || base_->repeats_vary();
  }

  // The base is cut into a stretch for each row of the rest, which takes a random row of it. The
  // cuts move too, so that every row has the same chance.
  int64_t StandIn(int64_t row, uint64_t key) const override {
    const auto [round, whole, rest] = row_at_;
    const int64_t lap = row / round, nth = row % round;
    if (row < whole) return lap * round + base_->StandIn(nth, Derive(key, lap));
    const int64_t begin = Scaled(nth, round, 0, rest), end = Scaled(nth + 1, round, 0, rest);
    const int64_t chosen = begin + Below(Derive(~key, nth), end - begin) + Below(Mix(key), round);
    return base_->StandIn(chosen % round, Derive(key, lap));
  }
};

class Interleaved : public View {
 public:
  Interleaved(SharedRecords first, SharedRecords second)
      : first_(std::move(first)), second_(std::move(second)) {
    size_ = first_->size() + second_->size();
    const double bytes = TotalBytes(*first_) + TotalBytes(*second_);
    record_bytes_ = bytes / size_;
    restart_bytes_ = ScaledRestartBytes(*first_, 1) + ScaledRestartBytes(*second_, 1);
    crop_growth_ = std::max(first_->crop_growth(), second_->crop_growth());
    repeats_vary_ = first_->repeats_vary() || second_->repeats_vary();
    is_remote_ = first_->is_remote() || second_->is_remote();
  }

  Weight Weigh(Range places) const override {
    const auto [of_first, of_second] = RowsOfEach(places);
    Weight weight = WeighCopies(*first_, of_first);
    return weight += WeighCopies(*second_, of_second);
  }

  Weight WeighRows(const Rows& rows) const override {
    const Parted parted = Part(rows);
    Weight weight = WeighGathered(*first_, parted.of_first);
    return weight += WeighGathered(*second_, parted.of_second);
  }

  void Foresee(Range places) const override {
    const auto [of_first, of_second] = RowsOfEach(places);
    if (of_first.size() > 0) ForeseeRow(*first_, of_first.begin);
    if (of_second.size() > 0) ForeseeRow(*second_, of_second.begin);
  }

  Status Make(const Rows& rows, Framer& framer) const override {
    const Parted parted = Part(rows);
    TFS_RETURN_IF_ERROR(framer.Gather(first_, parted.of_first));
    TFS_RETURN_IF_ERROR(framer.Gather(second_, parted.of_second));
    framer.Reorder(parted.numbers);
    return {};
  }

  int64_t StandIn(int64_t row, uint64_t key) const override {
    const int64_t firsts = FirstsBefore(row), half = size_ / 2;
    if (ExcessAt(row, firsts) + first_->size() >= size_) {
      if (!first_->repeats_vary()) return row;
      const int64_t nth = first_->StandIn(firsts, Derive(key, 0));
      return Scaled(nth, size_, size_ - half - 1, first_->size());
    }
    if (!second_->repeats_vary()) return row;
    return Scaled(second_->StandIn(row - firsts, Derive(key, 1)), size_, half, second_->size());
  }

  Status Blame(int64_t place, const Status& status) const override {
    const int64_t firsts = FirstsBefore(place);
    if (FirstsBefore(place + 1) > firsts) return first_->Blame(first_->PlaceOf(firsts), status);
    return second_->Blame(second_->PlaceOf(place - firsts), status);
  }

 private:
  struct Parted {
    Rows of_first, of_second;
    std::vector<size_t> numbers;  // Where those of the first stood, and then those of the second.
  };

  static double TotalBytes(const Records& records) {
    return static_cast<double>(records.size()) * records.record_bytes();
  }

  int64_t FirstsBefore(int64_t row) const { return Scaled(row, first_->size(), size_ / 2, size_); }

  // What the division in FirstsBefore() leaves over.
  int64_t ExcessAt(int64_t row, int64_t firsts) const {
    return __int128_t{row} * first_->size() + size_ / 2 - __int128_t{firsts} * size_;
  }

  std::pair<Range, Range> RowsOfEach(Range places) const {
    const Range of_first = {FirstsBefore(places.begin), FirstsBefore(places.end)};
    return {of_first, {places.begin - of_first.begin, places.end - of_first.end}};
  }

  Parted Part(const Rows& rows) const {
    Parted parted;
    std::vector<size_t> of_second;
    int64_t firsts = 0, excess = 0;
    for (size_t i = 0; i < rows.size(); ++i) {
      // From one row to the next, this follows FirstsBefore() without its division.
      if (i == 0 || rows[i] != rows[i - 1] + 1) {
        firsts = FirstsBefore(rows[i]);
        excess = ExcessAt(rows[i], firsts);
      }
      if ((excess += first_->size()) >= size_) {
        excess -= size_;
        parted.of_first.push_back(firsts++);
        parted.numbers.push_back(i);
      } else {
        parted.of_second.push_back(rows[i] - firsts);
        of_second.push_back(i);
      }
    }
    parted.numbers.insert(parted.numbers.end(), of_second.begin(), of_second.end());
    return parted;
  }

  const SharedRecords first_;
  const SharedRecords second_;
};

}  // namespace

Status Select(SharedRecords base, std::vector<int64_t> rows, SharedRecords* view) {
  for (const int64_t row : rows) {
    if (row < 0 || row >= base->size()) return InvalidArgument("there is no row ", row);
  }
  const int64_t size = rows.size(), gap = MedianGap(rows);
  *view = NewMapped(std::move(base), size, gap,
                    [rows = std::move(rows)](int64_t i) { return rows[i]; });
  return {};
}

Status Slice(SharedRecords base, int64_t first, int64_t step, int64_t count, SharedRecords* view) {
  const __int128_t last = first + static_cast<__int128_t>(count - 1) * step;
  if (count < 0 ||
      (count > 0 && (first < 0 || first >= base->size() || last < 0 || last >= base->size()))) {
    return InvalidArgument("the slice does not lie within the ", base->size(), " rows");
  }
  *view = NewMapped(std::move(base), count, count > 1 ? std::abs(step) : 1,
                    [=](int64_t i) { return first + i * step; });
  return {};
}

Status Repeat(SharedRecords base, int64_t size, SharedRecords* view) {
  const int64_t round = base->size();
  if (round == 0 || size < round || size > kMaxViewRows) {
    return InvalidArgument(round, " rows cannot be repeated to ", size);
  }
  *view = std::make_shared<Repeated>(base, size);
  return {};
}

Status Interleave(SharedRecords first, SharedRecords second, SharedRecords* view) {
  const int64_t size = first->size() + second->size();
  if (size == 0 || size > kMaxViewRows) return InvalidArgument("a mix cannot have ", size, " rows");
  *view = std::make_shared<Interleaved>(std::move(first), std::move(second));
  return {};
}

}  // namespace tfs
