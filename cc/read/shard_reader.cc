#include "cc/read/shard_reader.h"

#include <unistd.h>

#include <cerrno>

#include "cc/compress/deflate_libraries.h"
#include "cc/io/read_ahead.h"
#include "cc/read/file_scan.h"

namespace tfs {
namespace {

constexpr uint64_t kVerifyBytes = 4 << 20;
// So much memory is taken on the word of an index. For more, the file must be seen to be that long.
constexpr uint64_t kTrustedBytes = 32 << 20;
// Remote indexes are fetched whole if they take no more than this together. That saves a request
// for each read.
constexpr double kWholeIndexesBytes = 16 << 20;

// Walks over a span's frames, and notes those of the `wanted` records, which count from the
// span's first. Returns whether they are the frames that the index describes.
bool WalkSpan(const Span& expected, const char* frame, Range wanted, const char**& frames) {
  Span found;
  const char** out = frames;
  for (int64_t i = 0; i < expected.records; ++i) {
    const uint64_t left = expected.bytes - found.bytes;
    if (left < kFrameOverhead || Load<uint64_t>(frame) > left - kFrameOverhead) return false;
    if (i >= wanted.begin && i < wanted.end) *out++ = frame;
    const uint64_t size = FrameSize(frame);
    frame += size;
    found.Add(size, Load<uint32_t>(frame - kFrameFooter));
  }
  frames = out;
  return found == expected;
}

// Reads from what is left of a plain file once its gaps are cut out.
Status ReadAround(const std::vector<Gap>& gaps, const ReadableFile& file, uint64_t offset,
                  size_t size, char* out, size_t* count) {
  const auto lies_later = [](uint64_t at, const Gap& gap) { return at < gap.sound_bytes; };
  for (*count = 0; *count < size;) {
    const uint64_t at = offset + *count;
    const auto next = std::upper_bound(gaps.begin(), gaps.end(), at, lies_later);
    const uint64_t cut_out = next == gaps.begin() ? 0 : next[-1].end - next[-1].sound_bytes;
    size_t wanted = size - *count, got;
    if (next != gaps.end()) wanted = std::min<uint64_t>(wanted, next->sound_bytes - at);
    TFS_RETURN_IF_ERROR(file.Read(at + cut_out, wanted, out + *count, &got));
    *count += got;
    if (got < wanted) break;
  }
  return {};
}

}  // namespace

ShardReader::ShardReader(ShardDescription description, ReadableOpener open,
                         uint64_t total_file_bytes, std::unique_ptr<SeekIndex> index)
    : description_(std::move(description)),
      open_(std::move(open)),
      total_file_bytes_(total_file_bytes),
      file_(open_(description_.path)),
      index_(index.release()) {}

Status ShardReader::Damaged(int64_t record, std::string_view problem) const {
  return DataLoss(description_.path, " is damaged: record ", record, ": ", problem);
}

Status ShardReader::IndexError(int64_t record, const Status& status) const {
  if (status.code() != Code::kDataLoss) return status;
  if (description_.index_is_scan) {
    return DataLoss("the saved index ", description_.index_path, " is damaged, or no longer fits ",
                    description_.path, ". Run `tf-serialize index` again, or remove the index");
  }
  return DataLoss(description_.path, ": record ", record, " cannot be found, because the index ",
                  description_.index_path, " ", status.message());
}

// A mutex would stay locked for ever in a child that is forked while a thread loads the index.
Status ShardReader::GetIndex(int64_t record, const SeekIndex** index) const {
  while ((*index = index_) == nullptr) {
    if (loading_process_.exchange(getpid()) == getpid()) {
      usleep(is_remote() ? 2000 : 50);
      continue;
    }
    Status status;
    if (index_ == nullptr) {
      std::unique_ptr<SeekIndex> loaded;
      status = Guarded([&] {
        if (description_.index_path.empty()) return ScanForIndex(&loaded);
        const Status stored = LoadIndex(&loaded);
        // The records are whole without their index, as where only the shards were copied.
        if (stored.error_number() == ENOENT) return ScanForIndex(&loaded);
        // A saved scan only saves time, and may have been made anew since the file was opened.
        if (description_.index_is_scan && stored.code() == Code::kDataLoss) {
          return ScanForIndex(&loaded);
        }
        return IndexError(record, stored);
      });
      if (status.ok()) index_ = loaded.release();
    }
    loading_process_ = 0;
    TFS_RETURN_IF_ERROR(status);
  }
  return {};
}

Status ShardReader::LoadIndex(std::unique_ptr<SeekIndex>* index) const {
  std::unique_ptr<ReadableFile> file = open_(description_.index_path);
  const uint64_t size = description_.index.bytes;
  const double shards = (total_file_bytes_ + 1.0) / (description_.bytes + 1.0);
  if (file->is_remote() && size * shards <= kWholeIndexesBytes) {
    Buffer whole;
    size_t count;
    TFS_RETURN_IF_ERROR(file->Read(0, size, whole.Reserve(size), &count));
    whole.Extend(count);
    file = FileInMemory(std::move(whole));
  }
  TFS_RETURN_IF_ERROR(SeekIndex::Load(std::move(file), description_.index, index));
  const uint64_t bytes = (*index)->num_bytes();
  const bool fits = description_.compression == Compression::kNone
                        ? bytes == description_.bytes
                        : bytes / kMaxDeflateRatio <= description_.bytes &&
                              (*index)->restarts().back().file_offset < description_.bytes;
  const uint64_t records = (*index)->num_records();
  if (fits && records == description_.records && records <= bytes / kFrameOverhead) return {};
  return DataLoss("describes another file");
}

Status ShardReader::ScanForIndex(std::unique_ptr<SeekIndex>* index) const {
  FileScan scan(description_.path, open_, description_.compression);
  scan.BuildIndex(total_file_bytes_);
  while (!scan.done()) TFS_RETURN_IF_ERROR(scan.Step());
  if (scan.num_records() < description_.records) {
    return Damaged(scan.num_records(), Concat("the file ends here, but it should have ",
                                              description_.records, " records"));
  }
  if (description_.crc32c == ShardDescription::kNoChecksum) {
    if (scan.num_records() == description_.records) return scan.TakeIndex(index);
    return Damaged(description_.records,
                   Concat("the file should end here, but it has ", scan.num_records(), " records"));
  }
  if (scan.num_records() != description_.records || scan.file_crc32c() != description_.crc32c) {
    return Damaged(0, "the file has been replaced, since its checksum is not the expected one");
  }
  return scan.TakeIndex(index);
}

// Shortens an extent that lies far past the file's end. It still covers all that is there.
Status ShardReader::Limit(Extent* extent) const {
  const uint64_t ratio = description_.compression == Compression::kNone ? 1 : kMaxDeflateRatio;
  for (; extent->bytes > kTrustedBytes; extent->bytes /= 2) {
    char byte;
    size_t count;
    TFS_RETURN_IF_ERROR(
        file_->Read((extent->offset + extent->bytes / 2) / ratio, 1, &byte, &count));
    if (count != 0) break;
  }
  return {};
}

Status ShardReader::ReadBytes(const SeekIndex& index, const Extent& extent, const Restart& start,
                              std::string_view window, char* out, size_t* count) const {
  if (const Damage* const damage = index.damage(); damage && damage->plain) {
    return ReadAround(damage->gaps, *damage->plain, extent.offset, extent.bytes, out, count);
  }
  if (description_.compression == Compression::kNone) {
    return file_->Read(extent.offset, extent.bytes, out, count);
  }
  const Restart* const next = index.RestartAfter(extent.offset + extent.bytes - 1);
  // One request then brings all that is needed.
  const uint64_t span = (next ? next->file_offset : description_.bytes) - start.file_offset;
  if (start.is_full_flush() && span <= kTrustedBytes && TheDeflateLibraries().isal.inflate) {
    Buffer input;
    size_t size;
    char* const bytes = input.Reserve(span);
    TFS_RETURN_IF_ERROR(file_->Read(start.file_offset, span, bytes, &size));
    if (InflateQuickly({bytes, size}, extent.offset - start.offset, extent.bytes, out)) {
      *count = extent.bytes;
      return {};
    }
  }
  // A mark lies inside a byte, and the inflater looks a little ahead.
  Inflater inflater(*file_, description_.compression,
                    is_remote() ? std::min(span + kReadSlack, kTrustedBytes) : 0);
  TFS_RETURN_IF_ERROR(inflater.Start(start, window));
  TFS_RETURN_IF_ERROR(inflater.SkipTo(extent.offset));
  const Status read = inflater.Read(extent.bytes, out, count);
  // The inflater may run into known damage just after the last sound record.
  return index.damage() && *count == extent.bytes ? Status() : read;
}

Status ShardReader::Read(Range records, Buffer* memory, const char** frames) const {
  const SeekIndex* index;
  TFS_RETURN_IF_ERROR(GetIndex(records.begin, &index));
  thread_local Extent extent;
  TFS_RETURN_IF_ERROR(IndexError(records.begin, index->Find(records, &extent)));
  TFS_RETURN_IF_ERROR(Limit(&extent));
  const Restart& restart = index->RestartFor(extent.offset);
  std::string window;
  TFS_RETURN_IF_ERROR(IndexError(records.begin, index->ReadWindow(restart, &window)));

  char* const start = memory->Reserve(extent.bytes + kReadSlack);
  size_t count = 0;
  const Status read = ReadBytes(*index, extent, restart, window, start, &count);
  if (!read.ok() && read.code() != Code::kDataLoss) return read;
  std::string_view bytes(start, count);
  int64_t record = extent.first_record;
  for (const Span& span : extent.spans) {
    const Range wanted = {records.begin - record, records.end - record};
    if (bytes.size() < span.bytes || !WalkSpan(span, bytes.data(), wanted, frames)) {
      return Diagnose(record, span, bytes, read);
    }
    bytes.remove_prefix(span.bytes);
    record += span.records;
  }
  return read.ok() ? read : Damaged(records.end - 1, read.message());
}

Weight ShardReader::Weigh(Range records) const {
  const SeekIndex* index = index_;
  if (index == nullptr && (has_failed_to_weigh_ || !GetIndex(records.begin, &index).ok())) {
    has_failed_to_weigh_ = true;
    return Weight::Of(records.size(), description_.stream_bytes / description_.records);
  }
  const bool is_plain = description_.compression == Compression::kNone;
  return index->Weigh(records, is_plain ? 4 * kSpanBytes : 2 * kCompressedSpanBytes);
}

bool ShardReader::ClaimSlowIndex() const {
  return index_ == nullptr && description_.records > 0 &&
         (is_remote() || description_.index_path.empty()) && !is_claimed_.exchange(true);
}

// Finds the record at fault in a span that is not as the index describes it.
[[gnu::cold]] Status ShardReader::Diagnose(int64_t record, const Span& span, std::string_view bytes,
                                           const Status& read) const {
  const bool cut = bytes.size() < span.bytes;
  bytes = bytes.substr(0, span.bytes);
  int64_t at = record;
  for (; bytes.size() >= kFrameOverhead; ++at) {
    if (!LengthIsSound(bytes.data())) {
      return Damaged(at, "its length fails the CRC, or the file has been replaced");
    }
    if (Load<uint64_t>(bytes.data()) > bytes.size() - kFrameOverhead) break;
    if (const char* const frame = bytes.data(); CountSoundFrames(&frame, 1) == 0) {
      return Damaged(at, "its data fails the CRC");
    }
    bytes.remove_prefix(FrameSize(bytes.data()));
  }
  if (cut) return Damaged(at, read.ok() ? "the file ends before this record does" : read.message());
  return Damaged(record, "it is not the record that was written here: the file has been replaced");
}

Status ShardReader::VerifyIndex() const {
  std::unique_ptr<SeekIndex> index;
  TFS_RETURN_IF_ERROR(IndexError(0, LoadIndex(&index)));
  // Reading in runs as long as the gaps between restarts enters the file at each of them.
  const uint64_t runs =
      std::max<uint64_t>(index->num_bytes() / kVerifyBytes, 2 * index->restarts().size());
  const int64_t count = description_.records, step = std::max<int64_t>(count / runs, 1);
  const auto open_ahead = [this](const std::string& path) { return ReadingAhead(open_(path)); };
  const ShardReader in_order(description_, open_ahead, total_file_bytes_, nullptr);
  Buffer memory;
  std::vector<const char*> frames(step);
  for (int64_t first = 0; first < count; first += step) {
    TFS_RETURN_IF_ERROR(
        in_order.Read({first, std::min(first + step, count)}, &memory, frames.data()));
  }
  return {};
}

}  // namespace tfs
