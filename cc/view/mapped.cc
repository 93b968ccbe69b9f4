#include "cc/view/mapped.h"

#include <numeric>

#include "cc/read/weigh.h"

namespace tfs {
namespace {

int64_t Scaled(int64_t value, int64_t times, int64_t over) {
  return static_cast<__int128_t>(value) * times / over;
}

std::vector<int64_t> RowsIn(Range range) {
  std::vector<int64_t> rows(range.size());
  std::iota(rows.begin(), rows.end(), range.begin);
  return rows;
}

// Row i is row `row_at(i)` of the base.
template <typename RowAt>
class Mapped : public Records {
 public:
  Mapped(SharedRecords base, int64_t size, RowAt row_at)
      : base_(std::move(base)), row_at_(std::move(row_at)) {
    size_ = size;
    record_bytes_ = base_->record_bytes();
    restart_bytes_ = ScaledRestartBytes(*base_, std::min(size / (base_->size() + 1e-9), 1.0));
    is_remote_ = base_->is_remote();
  }

  Weight Weigh(Range places) const override {
    return WeighCopies(*base_, BaseRows(places).data(), places.size());
  }

  void Foresee(Range places) const override { ForeseeRow(*base_, row_at_(places.begin)); }

  Status Read(Range places, Buffer* memory, const char** frames) const override {
    Framer framer(memory);
    TFS_RETURN_IF_ERROR(framer.Gather(base_, BaseRows(places)));
    framer.Finish(frames);
    return {};
  }

  Status Blame(int64_t place, const Status& status) const override {
    return base_->Blame(base_->PlaceOf(row_at_(place)), status);
  }

 private:
  std::vector<int64_t> BaseRows(Range places) const {
    std::vector<int64_t> rows(places.size());
    for (int64_t i = 0; i < places.size(); ++i) rows[i] = row_at_(places.begin + i);
    return rows;
  }

  const SharedRecords base_;
  const RowAt row_at_;
};

template <typename RowAt>
SharedRecords NewMapped(SharedRecords base, int64_t size, RowAt row_at) {
  return std::make_shared<Mapped<RowAt>>(std::move(base), size, std::move(row_at));
}

class Interleaved : public Records {
 public:
  Interleaved(SharedRecords first, SharedRecords second)
      : first_(std::move(first)), second_(std::move(second)) {
    size_ = first_->size() + second_->size();
    const double bytes = TotalBytes(*first_) + TotalBytes(*second_);
    record_bytes_ = bytes / size_;
    restart_bytes_ = ScaledRestartBytes(*first_, 1) + ScaledRestartBytes(*second_, 1);
    is_remote_ = first_->is_remote() || second_->is_remote();
  }

  Weight Weigh(Range places) const override {
    const auto [of_first, of_second] = RowsOfEach(places);
    Weight weight = WeighCopies(*first_, of_first);
    return weight += WeighCopies(*second_, of_second);
  }

  void Foresee(Range places) const override {
    const auto [of_first, of_second] = RowsOfEach(places);
    if (of_first.size() > 0) ForeseeRow(*first_, of_first.begin);
    if (of_second.size() > 0) ForeseeRow(*second_, of_second.begin);
  }

  Status Read(Range places, Buffer* memory, const char** frames) const override {
    const auto [of_first, of_second] = RowsOfEach(places);
    Framer framer(memory);
    memory->Reserve(places.size() * record_bytes_ + kReadSlack);
    TFS_RETURN_IF_ERROR(framer.Gather(first_, RowsIn(of_first)));
    TFS_RETURN_IF_ERROR(framer.Gather(second_, RowsIn(of_second)));
    std::vector<const char*> gathered(places.size());
    framer.Finish(gathered.data());

    // This follows FirstsBefore() from row to row, without its division.
    int64_t excess = (static_cast<__int128_t>(places.begin) * first_->size() + size_ / 2) % size_;
    size_t next_first = 0, next_second = of_first.size();
    for (int64_t i = 0; i < places.size(); ++i) {
      excess += first_->size();
      const bool is_first = excess >= size_;
      if (is_first) excess -= size_;
      frames[i] = gathered[is_first ? next_first++ : next_second++];
    }
    return {};
  }

  Status Blame(int64_t place, const Status& status) const override {
    const int64_t firsts = FirstsBefore(place);
    if (FirstsBefore(place + 1) > firsts) return first_->Blame(first_->PlaceOf(firsts), status);
    return second_->Blame(second_->PlaceOf(place - firsts), status);
  }

 private:
  static double TotalBytes(const Records& records) {
    return static_cast<double>(records.size()) * records.record_bytes();
  }

  int64_t FirstsBefore(int64_t row) const {
    return (static_cast<__int128_t>(row) * first_->size() + size_ / 2) / size_;
  }

  std::pair<Range, Range> RowsOfEach(Range places) const {
    const Range of_first = {FirstsBefore(places.begin), FirstsBefore(places.end)};
    return {of_first, {places.begin - of_first.begin, places.end - of_first.end}};
  }

  const SharedRecords first_;
  const SharedRecords second_;
};

}  // namespace

Status Select(SharedRecords base, std::vector<int64_t> rows, SharedRecords* view) {
  for (const int64_t row : rows) {
    if (row < 0 || row >= base->size()) return InvalidArgument("there is no row ", row);
  }
  const int64_t size = rows.size();
  *view = NewMapped(std::move(base), size, [rows = std::move(rows)](int64_t i) { return rows[i]; });
  return {};
}

Status Slice(SharedRecords base, int64_t first, int64_t step, int64_t count, SharedRecords* view) {
  const __int128_t last = first + static_cast<__int128_t>(count - 1) * step;
  if (count < 0 ||
      (count > 0 && (first < 0 || first >= base->size() || last < 0 || last >= base->size()))) {
    return InvalidArgument("the slice does not lie within the ", base->size(), " rows");
  }
  *view = NewMapped(std::move(base), count, [=](int64_t i) { return first + i * step; });
  return {};
}

Status Repeat(SharedRecords base, int64_t size, SharedRecords* view) {
  const int64_t round = base->size();
  if (round == 0 || size < 0 || size > kMaxViewRows) {
    return InvalidArgument(round, " rows cannot be repeated to ", size);
  }
  const int64_t rest = size % round, whole = size - rest;
  // If the last round took only the first rows, sorted data would lose its balance.
  *view = NewMapped(std::move(base), size, [=](int64_t i) {
    return i < whole ? i % round : Scaled(2 * (i - whole) + 1, round, 2 * rest);
  });
  return {};
}

Status Interleave(SharedRecords first, SharedRecords second, SharedRecords* view) {
  const int64_t size = first->size() + second->size();
  if (size == 0 || size > kMaxViewRows) return InvalidArgument("a mix cannot have ", size, " rows");
  *view = std::make_shared<Interleaved>(std::move(first), std::move(second));
  return {};
}

}  // namespace tfs
