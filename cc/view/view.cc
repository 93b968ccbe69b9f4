#include "cc/view/view.h"

#include "cc/frame/crc32c.h"
#include "cc/read/pass.h"

namespace tfs {
namespace {

// With less than this, a shuffle's blocks would be smaller than those of a plain file.
constexpr uint64_t kMinRestartBytes = 32 << 10;
// Consecutive rows of dealt shards lie in all of them, so a read needs this much for each.
constexpr uint64_t kBytesPerDealtFile = 8 << 10;
constexpr int64_t kMostDealtFiles = 32;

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

Status Framer::Gather(const SharedRecords& base, const std::vector<int64_t>& rows) {
  memory_.Reserve(rows.size() * base->record_bytes() + kReadSlack);
  return Pass(base, {}, false).ReadRows(rows.data(), rows.size(), *this, nullptr);
}

void Framer::Finish(const char** frames) {
  for (const size_t start : starts_) *frames++ = memory_.data() + start;
}

uint64_t ScaledRestartBytes(const Records& base, double scale) {
  uint64_t bytes = base.restart_bytes();
  if (base.widest_deal() > 1) {
    bytes = std::max(bytes, kBytesPerDealtFile) * std::min(base.widest_deal(), kMostDealtFiles);
  }
  return std::max<uint64_t>(bytes * scale, kMinRestartBytes);
}

}  // namespace tfs
