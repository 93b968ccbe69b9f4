#include "cc/view/view.h"

#include <numeric>

#include "cc/frame/crc32c.h"
#include "cc/read/pass.h"
#include "cc/read/weigh.h"

namespace tfs {
namespace {

// With less than this, a shuffle's blocks would be smaller than those of a plain file.
constexpr uint64_t kMinRestartBytes = 32 << 10;
// Consecutive rows of dealt shards lie in all of them, so a read needs this much for each.
constexpr uint64_t kBytesPerDealtFile = 8 << 10;
constexpr int64_t kMostDealtFiles = 32;

// The rows of a view, at the places where one epoch's shuffle looks for them.
class PlacedView : public Records {
 public:
  PlacedView(std::shared_ptr<const View> view, const Placement& placement)
      : view_(std::move(view)), placement_(placement) {
    size_ = view_->size();
    record_bytes_ = view_->record_bytes();
    restart_bytes_ = view_->restart_bytes();
    is_remote_ = view_->is_remote();
  }

  Weight Weigh(Range places) const override { return view_->WeighRows(RowsAt(places)); }

  void Foresee(Range places) const override { ForeseeRow(*view_, RowAt(places.begin)); }

  Status Read(Range places, Buffer* memory, const char** frames) const override {
    return view_->ReadRows(RowsAt(places), memory, frames);
  }

  Status Blame(int64_t place, const Status& status) const override {
    return view_->Blame(RowAt(place), status);
  }

 private:
  Rows RowsAt(Range places) const { return placement_.RowsAt(*view_, places); }
  int64_t RowAt(int64_t place) const { return RowsAt({place, place + 1})[0]; }

  const std::shared_ptr<const View> view_;
  const Placement placement_;
};

}  // namespace

char* Framer::AddRecord(size_t size) {
  starts_.push_back(memory_.size());
  char* const frame = memory_.Reserve(size + kFrameOverhead + kReadSlack);
  memory_.Extend(size + kFrameOverhead);
  Store<uint64_t>(size, frame);
  return frame + kFrameHeader;
}

Status Framer::Add(const std::string_view* records, size_t count, size_t*) {
  for (size_t i = 0; i < count; ++i) Copy(records[i], AddRecord(records[i].size()));
  return {};
}

Status Framer::Gather(const SharedRecords& base, const Rows& rows) {
  if (const auto* view = dynamic_cast<const View*>(base.get())) return view->Make(rows, *this);
  return Pass(base, {}, false).ReadRows(rows.data(), rows.size(), *this, nullptr);
}

void Framer::Reorder(const std::vector<size_t>& numbers) {
  const auto last = starts_.end() - numbers.size();
  const std::vector<size_t> added(last, starts_.end());
  for (size_t i = 0; i < numbers.size(); ++i) last[numbers[i]] = added[i];
}

void Framer::Finish(const char** frames) {
  for (const size_t start : starts_) *frames++ = memory_.data() + start;
}

Rows View::RowsIn(Range range) {
  Rows rows(range.size());
  std::iota(rows.begin(), rows.end(), range.begin);
  return rows;
}

Status View::ReadRows(const Rows& rows, Buffer* memory, const char** frames) const {
  Framer framer(memory);
  memory->Reserve(rows.size() * record_bytes_ + kReadSlack);
  TFS_RETURN_IF_ERROR(Make(rows, framer));
  framer.Finish(frames);
  return {};
}

SharedRecords View::Placed(const Placement& placement) const {
  return std::make_shared<PlacedView>(shared_from_this(), placement);
}

Weight WeighGathered(const Records& base, const Rows& rows) {
  if (const auto* view = dynamic_cast<const View*>(&base)) return view->WeighRows(rows);
  return WeighCopies(base, rows.data(), rows.size());
}

uint64_t ScaledRestartBytes(const Records& base, double scale) {
  uint64_t bytes = base.restart_bytes();
  if (base.widest_deal() > 1) {
    bytes = std::max(bytes, kBytesPerDealtFile) * std::min(base.widest_deal(), kMostDealtFiles);
  }
  return std::max<uint64_t>(bytes * scale, kMinRestartBytes);
}

}  // namespace tfs
