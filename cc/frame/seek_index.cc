#include "cc/frame/seek_index.h"

#include <algorithm>

#include "cc/frame/crc32c.h"

namespace tfs {
namespace {

constexpr uint64_t kPageSpans = 128;
constexpr uint64_t kPagesInARead = 20;
// An outlier is more than this many times the mean record of its page, or larger than this.
constexpr double kOutlierRatio = 8;
constexpr double kOutlierBytes = 1 << 20;
constexpr uint64_t kDirectoryEntryBytes = 20;
constexpr uint64_t kRestartEntryBytes = 16;
constexpr uint64_t kMagic = 0x326B656573736674;  // "tfsseek2"
// An index that a scan has made of a compressed file has marks in place of restarts.
constexpr uint64_t kMarkEntryBytes = 36;
constexpr uint64_t kMagicWithMarks = 0x336B656573736674;  // "tfsseek3"
// Deflate adds a little to bytes that it cannot shrink.
constexpr uint64_t kMaxWindowBytes = 2 * kDeflateWindow;

struct Footer {
  uint64_t num_spans, num_restarts, num_records, num_bytes, magic;
};

static_assert(sizeof(Span) == 12 && sizeof(Footer) == 40);

template <typename T>
void Put(const T& value, Buffer& out) {
  out.Append({reinterpret_cast<const char*>(&value), sizeof(value)});
}

Status ReadWhole(const ReadableFile& file, uint64_t offset, size_t size, void* out) {
  size_t count;
  TFS_RETURN_IF_ERROR(file.Read(offset, size, static_cast<char*>(out), &count));
  return count == size ? Status() : DataLoss("is cut short");
}

Status Mismatch() { return DataLoss("is damaged, or is not the one that the manifest lists"); }

}  // namespace

void SeekIndexBuilder::AddFrames(std::string_view frames) {
  // A local copy stays in registers.
  Span span = span_;
  for (const char *frame = frames.data(), *end = frame + frames.size(); frame != end;) {
    const uint64_t size = FrameSize(frame);
    frame += size;
    span.Add(size, Load<uint32_t>(frame - kFrameFooter));
    if (span.bytes < span_bytes_) continue;
    span_ = std::exchange(span, {});
    EndSpan();
  }
  span_ = span;
}

void SeekIndexBuilder::EndSpan() {
  page_.push_back(std::exchange(span_, {}));
  if (page_.size() == kPageSpans) EndPage();
}

void SeekIndexBuilder::EndPage() {
  const std::string_view page = BytesOf(page_);
  output_.Append(page);
  Put(num_records_, directory_);
  Put(num_bytes_, directory_);
  Put(ExtendCrc(0, page), directory_);
  for (const Span& span : page_) {
    num_records_ += span.records;
    num_bytes_ += span.bytes;
  }
  num_spans_ += page_.size();
  page_.clear();
}

void SeekIndexBuilder::AddMark(const Restart& restart, std::string_view window) {
  Put(restart.offset, marks_);
  Put(restart.file_offset, marks_);
  Put(restart.block_bit, marks_);
  Put(restart.bit, marks_);
  Put(static_cast<uint32_t>(window.size()), marks_);
  Put(ExtendCrc(0, window), marks_);
  windows_.Append(window);
}

SeekIndexSummary SeekIndexBuilder::Finish(const std::vector<Restart>& restarts) {
  if (span_.records != 0) EndSpan();
  if (!page_.empty()) EndPage();
  Buffer tail = std::move(directory_);
  for (const Restart& restart : restarts) {
    Put(restart.offset, tail);
    Put(restart.file_offset, tail);
  }
  Footer footer = {num_spans_, restarts.size(), num_records_, num_bytes_, kMagic};
  if (marks_.size() != 0) {
    tail.Append(marks_.view());
    footer.num_restarts = marks_.size() / kMarkEntryBytes;
    footer.magic = kMagicWithMarks;
  }
  Put(footer, tail);
  const uint64_t bytes = num_spans_ * sizeof(Span) + windows_.size() + tail.size();
  output_.Reserve(windows_.size() + tail.size());
  output_.Append(windows_.view());
  output_.Append(tail.view());
  windows_.Release();
  page_ = std::vector<Span>();
  return {bytes, ExtendCrc(0, tail.view())};
}

const SeekIndex::Outliers SeekIndex::kNoOutliers;

SeekIndex::~SeekIndex() {
  for (const Outliers* const outliers : outliers_) {
    if (outliers != &kNoOutliers) delete outliers;
  }
}

Status SeekIndex::Load(std::unique_ptr<ReadableFile> file, SeekIndexSummary summary,
                       std::unique_ptr<SeekIndex>* out) {
  Footer footer;
  if (summary.bytes < sizeof(footer)) return Mismatch();
  // This read proves that the file is as long as the manifest says, which bounds what follows.
  TFS_RETURN_IF_ERROR(ReadWhole(*file, summary.bytes - sizeof(footer), sizeof(footer), &footer));
  const bool has_marks = footer.magic == kMagicWithMarks;
  const uint64_t restart_bytes = has_marks ? kMarkEntryBytes : kRestartEntryBytes;
  if ((footer.magic != kMagic && !has_marks) || footer.num_spans > summary.bytes / sizeof(Span) ||
      footer.num_restarts > summary.bytes / restart_bytes) {
    return Mismatch();
  }
  const uint64_t num_pages = (footer.num_spans + kPageSpans - 1) / kPageSpans;
  const uint64_t tail_bytes =
      num_pages * kDirectoryEntryBytes + footer.num_restarts * restart_bytes + sizeof(footer);
  const uint64_t without_windows = footer.num_spans * sizeof(Span) + tail_bytes;
  if (without_windows > summary.bytes) return Mismatch();
  if (!has_marks && without_windows != summary.bytes) return Mismatch();
  const uint64_t tail_offset = summary.bytes - tail_bytes;
  std::string tail(tail_bytes, '\0');
  TFS_RETURN_IF_ERROR(ReadWhole(*file, tail_offset, tail_bytes, tail.data()));
  if (ExtendCrc(0, tail) != summary.crc32c) return Mismatch();

  auto index = std::make_unique<SeekIndex>();
  index->file_ = std::move(file);
  index->num_spans_ = footer.num_spans;
  TFS_RETURN_IF_ERROR(index->ParseTail(tail, num_pages, tail_offset));
  *out = std::move(index);
  return {};
}

Status SeekIndex::ParseTail(std::string_view tail, uint64_t num_pages, uint64_t tail_offset) {
  const char* entry = tail.data();
  const char* const footer_start = entry + tail.size() - sizeof(Footer);
  for (; pages_.size() < num_pages; entry += kDirectoryEntryBytes) {
    pages_.push_back(
        {tfs::Load<uint64_t>(entry), tfs::Load<uint64_t>(entry, 1), tfs::Load<uint32_t>(entry, 4)});
  }
  const Footer footer = tfs::Load<Footer>(footer_start);
  pages_.push_back({footer.num_records, footer.num_bytes, 0});
  outliers_ = std::vector<std::atomic<const Outliers*>>(num_pages);
  const bool has_marks = footer.magic == kMagicWithMarks;
  uint64_t window_offset = num_spans_ * sizeof(Span);
  restarts_.emplace_back();
  windows_.emplace_back();
  for (; entry != footer_start; entry += has_marks ? kMarkEntryBytes : kRestartEntryBytes) {
    Restart restart = {tfs::Load<uint64_t>(entry), tfs::Load<uint64_t>(entry, 1)};
    Window window;
    if (has_marks) {
      restart.block_bit = tfs::Load<uint64_t>(entry, 2);
      restart.bit = tfs::Load<uint32_t>(entry, 6);
      window = {window_offset, tfs::Load<uint32_t>(entry, 7), tfs::Load<uint32_t>(entry, 8)};
      if (restart.bit > 7 || restart.block_bit == 0 ||
          restart.block_bit / 8 > restart.file_offset || window.bytes > kMaxWindowBytes) {
        return Mismatch();
      }
      window_offset += window.bytes;
    }
    restarts_.push_back(restart);
    windows_.push_back(window);
  }
  if (window_offset != tail_offset) return Mismatch();
  const auto pages_fall = [](const Page& a, const Page& b) {
    return a.first_record >= b.first_record || a.offset >= b.offset;
  };
  const auto restarts_fall = [](const Restart& a, const Restart& b) {
    return a.offset >= b.offset || a.file_offset >= b.file_offset;
  };
  const bool sound =
      pages_[0].first_record == 0 && pages_[0].offset == 0 &&
      std::adjacent_find(pages_.begin(), pages_.end(), pages_fall) == pages_.end() &&
      std::adjacent_find(restarts_.begin(), restarts_.end(), restarts_fall) == restarts_.end();
  return sound ? Status() : Mismatch();
}

size_t SeekIndex::PageOf(uint64_t record) const {
  const auto starts_later = [](uint64_t at, const Page& page) { return at < page.first_record; };
  return std::upper_bound(pages_.begin(), pages_.end(), record, starts_later) - pages_.begin() - 1;
}

Status SeekIndex::Find(Range records, Extent* extent) const {
  const uint64_t begin = records.begin, end = records.end;
  auto page = pages_.begin() + PageOf(begin);
  extent->spans.clear();
  extent->bytes = 0;
  const auto last_page = pages_.begin() + PageOf(end - 1);
  const uint64_t end_span = std::min((last_page + 1 - pages_.begin()) * kPageSpans, num_spans_);
  char pages[kPagesInARead * kPageSpans * sizeof(Span)];
  for (std::string_view unread; page <= last_page; ++page) {
    if (unread.empty()) {
      const uint64_t first_span = (page - pages_.begin()) * kPageSpans;
      unread = {pages, std::min<uint64_t>(sizeof(pages), (end_span - first_span) * sizeof(Span))};
      TFS_RETURN_IF_ERROR(ReadWhole(*file_, first_span * sizeof(Span), unread.size(), pages));
    }
    const std::string_view spans = unread.substr(0, kPageSpans * sizeof(Span));
    unread.remove_prefix(spans.size());
    if (ExtendCrc(0, spans) != page->crc32c) return Mismatch();
    uint64_t record = page->first_record, offset = page->offset;
    for (size_t i = 0; i < spans.size() / sizeof(Span); ++i) {
      const Span span = tfs::Load<Span>(spans.data(), i);
      if (record < end && record + span.records > begin) {
        if (extent->spans.empty()) {
          extent->first_record = record;
          extent->offset = offset;
        }
        extent->spans.push_back(span);
        extent->bytes += span.bytes;
      }
      record += span.records;
      offset += span.bytes;
    }
    if (record != page[1].first_record || offset != page[1].offset) return Mismatch();
  }
  return {};
}

Weight SeekIndex::Weigh(Range records, uint32_t usual_span_bytes) const {
  Weight weight;
  for (size_t page = PageOf(records.begin); records.size() > 0; ++page) {
    const int64_t end = std::min<int64_t>(records.end, pages_[page + 1].first_record);
    weight += WeighInPage(page, {records.begin, end}, usual_span_bytes);
    records.begin = end;
  }
  return weight;
}

Range SeekIndex::RecordsOf(size_t page) const {
  return {static_cast<int64_t>(pages_[page].first_record),
          static_cast<int64_t>(pages_[page + 1].first_record)};
}

// It reads the page once. One that is damaged, or that would cost a request, is taken to have none.
const SeekIndex::Outliers& SeekIndex::OutliersOf(size_t page, uint32_t usual_span_bytes) const {
  const Outliers* known = outliers_[page];
  if (known != nullptr) return *known;
  const Range all = RecordsOf(page);
  Extent extent;
  if (file_->is_remote() || !Find(all, &extent).ok()) return kNoOutliers;
  const double mean = static_cast<double>(extent.bytes) / all.size();
  const double most = std::clamp<double>(kOutlierRatio * mean, usual_span_bytes, kOutlierBytes);
  auto found = std::make_unique<Outliers>();
  Range held = {all.begin, all.begin};
  for (const Span& span : extent.spans) {
    held = {held.end, held.end + span.records};
    if (span.bytes > most && span.records > 0) found->push_back({held, 1.0 * span.bytes});
  }
  if (found->empty()) return *(outliers_[page] = &kNoOutliers);
  return outliers_[page].compare_exchange_strong(known, found.get()) ? *found.release() : *known;
}

Weight SeekIndex::WeighInPage(size_t page, Range records, uint32_t usual_span_bytes) const {
  // What the page and `records` have apart from the outliers.
  double bytes = pages_[page + 1].offset - pages_[page].offset;
  int64_t spans = std::min(kPageSpans, num_spans_ - page * kPageSpans);
  int64_t all = RecordsOf(page).size(), wanted = records.size();
  Weight weight;
  for (const Outlier& outlier : OutliersOf(page, usual_span_bytes)) {
    bytes -= outlier.bytes;
    all -= outlier.records.size();
    --spans;
    const int64_t count = Overlap(outlier.records, records).size();
    if (count <= 0) continue;
    wanted -= count;
    // Only its last record can make a span so large.
    const double own = records.Has(outlier.records.end - 1) ? outlier.bytes : 0;
    weight += {own, outlier.bytes, outlier.bytes, false};
  }
  if (wanted == 0) return weight;
  const double mean = bytes / all, span = bytes / spans;
  return weight += {wanted * mean, std::min((wanted - 1) * mean + span, bytes), span};
}

const Restart& SeekIndex::RestartFor(uint64_t offset) const {
  const auto starts_later = [](uint64_t at, const Restart& r) { return at < r.offset; };
  return std::upper_bound(restarts_.begin(), restarts_.end(), offset, starts_later)[-1];
}

Status SeekIndex::ReadWindow(const Restart& restart, std::string* window) const {
  const Window& stored = windows_[&restart - restarts_.data()];
  window->resize(stored.bytes);
  if (stored.bytes == 0) return {};
  TFS_RETURN_IF_ERROR(ReadWhole(*file_, stored.offset, stored.bytes, window->data()));
  return ExtendCrc(0, *window) == stored.crc32c ? Status() : Mismatch();
}

const Restart* SeekIndex::RestartAfter(uint64_t offset) const {
  const Restart* const before = &RestartFor(offset);
  return before == &restarts_.back() ? nullptr : before + 1;
}

}  // namespace tfs
