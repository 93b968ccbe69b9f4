#include "cc/write/held_rows.h"

#include <algorithm>
#include <numeric>

#include "cc/example/checks.h"
#include "cc/example/gather.h"

namespace tfs {
namespace {

// Its place in the order, and its split.
constexpr uint64_t kBytesPerRow = sizeof(uint32_t) + 1;

// Lists of one number each are far quicker to gather without their offsets.
Column AsScalars(const Column& lists, int64_t num_rows, int64_t width) {
  Column scalars;
  scalars.values = static_cast<const char*>(lists.values) + lists.StepsOf({0, 0}).begin * width;
  scalars.num_items = num_rows;
  scalars.present = lists.present;
  return scalars;
}

}  // namespace

// The rows of one split. They lie in groups by the top bits of their keys, and a group is sorted
// only by the thread that frames it.
class HeldRows::Run : public RecordSource {
 public:
  Run(const HeldRows& held, const uint32_t* rows, std::vector<int64_t> group_starts)
      : held_(held), rows_(rows), starts_(std::move(group_starts)) {}

  int64_t num_rows() const override { return starts_.back(); }

  Piece Take(int64_t begin, uint64_t bytes) const override {
    const uint64_t each = held_.record_bytes_ / held_.num_rows() + 1;
    const int64_t wanted = std::min<int64_t>(begin + bytes / each + 1, num_rows());
    const int64_t end = *std::lower_bound(starts_.begin(), starts_.end(), wanted);
    return {{begin, end}, (end - begin) * each};
  }

  Status Frame(Range range, Buffer* out) const override {
    const std::vector<PickedRow> picked = Sorted(range);
    GatheredBatch gathered;
    gathered.Gather(*held_.plan_, picked);
    const Status status =
        ExampleSource(*held_.plan_, gathered.batch()).Frame({0, range.size()}, out);
    if (status.ok()) return {};
    // Only a row's own batch knows the row's number.
    for (const auto& [batch, row] : picked) {
      out->Clear();
      TFS_RETURN_IF_ERROR(ExampleSource(*held_.plan_, *batch).Frame({row, row + 1}, out));
    }
    return status;
  }

 private:
  std::vector<PickedRow> Sorted(Range range) const {
    struct Keyed {
      uint64_t key;
      int64_t row;
    };
    // These are copies because, to the compiler, a store to the vectors could change any member.
    const SortKey key = held_.key_;
    const uint32_t* const rows = rows_ + range.begin;
    std::vector<Keyed> keyed(range.size());
    for (size_t i = 0; i < keyed.size(); ++i) keyed[i] = {key(rows[i]), rows[i]};
    SortByKey(keyed.data(), keyed.data() + keyed.size());

    std::vector<PickedRow> picked(keyed.size());
    const std::vector<int64_t>& starts = held_.starts_;
    const Batch* batch = nullptr;
    Range of_batch = {0, 0};
    for (size_t i = 0; i < keyed.size(); ++i) {
      const int64_t row = keyed[i].row;
      if (row < of_batch.begin || row >= of_batch.end) {
        const auto later = std::upper_bound(starts.begin(), starts.end(), row);
        batch = &held_.batches_[later - starts.begin() - 1];
        of_batch = {later[-1], later[0]};
      }
      picked[i] = {batch, row - of_batch.begin};
    }
    return picked;
  }

  const HeldRows& held_;
  const uint32_t* const rows_;
  const std::vector<int64_t> starts_;  // The last is where the last group ends.
};

bool HeldRows::CanHold(const Plan& plan, const Batch& batch, const Extras& extras) const {
  const auto is_in_a_file = [this](const Column& column) {
    return column.num_items > 0 && mapped_files_.Has(column.values);
  };
  return (plan_ == nullptr || plan_ == &plan) && batch.num_rows <= UINT32_MAX - num_rows() &&
         BytesToHold(batch, extras) <= spare_bytes_ &&
         std::none_of(batch.columns.begin(), batch.columns.end(), is_in_a_file);
}

uint64_t HeldRows::BytesToHold(const Batch& batch, const Extras& extras) {
  return batch.num_rows * kBytesPerRow + batch.columns.size() * sizeof(Column) + extras.bytes;
}

Status HeldRows::Hold(const Plan& plan, const Batch& batch, Extras extras) {
  Batch held = batch;
  for (const Entry& entry : plan.entries()) {
    bool one_value_each;
    TFS_RETURN_IF_ERROR(CheckRows(entry, batch, {0, batch.num_rows}, &one_value_each));
    if (one_value_each && !entry.codec.is_string()) {
      held.columns[entry.column] =
          AsScalars(batch.columns[entry.column], batch.num_rows, entry.codec.value_width());
    }
  }
  plan_ = &plan;
  spare_bytes_ -= BytesToHold(batch, extras);
  record_bytes_ += plan.EstimateBytes(batch, {0, batch.num_rows});
  batches_.push_back(std::move(held));
  starts_.push_back(num_rows() + batch.num_rows);
  extras_.push_back(std::move(extras));
  return {};
}

Status HeldRows::DrainInOrder(const std::function<Status(const RecordSource&)>& receive) const {
  for (const Batch& batch : batches_) TFS_RETURN_IF_ERROR(receive(ExampleSource(*plan_, batch)));
  return {};
}

Status HeldRows::Drain(const std::vector<uint8_t>& splits, uint64_t piece_bytes,
                       const RunReceiver& receive) const {
  const uint64_t count = num_rows();
  const size_t num_splits =
      splits.empty() ? 1 : *std::max_element(splits.begin(), splits.end()) + 1;
  const uint64_t num_groups = std::min(4 * record_bytes_ / piece_bytes, count) / num_splits + 1;
  const auto group_of = [&](uint64_t row) {
    return (splits.empty() ? 0 : splits[row] * num_groups) + Below(key_(row), num_groups);
  };
  std::vector<int64_t> starts(num_splits * num_groups + 1);
  for (uint64_t row = 0; row < count; ++row) ++starts[group_of(row) + 1];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  const std::unique_ptr<uint32_t[]> rows(new uint32_t[count]);
  std::vector<int64_t> next = starts;
  for (uint64_t row = 0; row < count; ++row) rows[next[group_of(row)]++] = row;

  for (size_t split = 0; split < num_splits; ++split) {
    const auto first = starts.begin() + split * num_groups;
    std::vector<int64_t> own(first, first + num_groups + 1);
    for (int64_t& start : own) start -= *first;
    if (own.back() == 0) continue;
    TFS_RETURN_IF_ERROR(receive(Run(*this, rows.get() + *first, std::move(own)), split));
  }
  return {};
}

}  // namespace tfs
