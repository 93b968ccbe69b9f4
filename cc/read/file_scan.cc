#include "cc/read/file_scan.h"

#include "cc/io/read_ahead.h"

namespace tfs {
namespace {

constexpr size_t kPieceBytes = 256 << 10;
constexpr int kPiecesInAStep = 16;
// The indexes of plain files then take at most 48 MB.
constexpr uint64_t kMaxSpans = 4 << 20;
constexpr uint64_t kMaxSpanBytes = 1 << 30;

}  // namespace

Status FileScan::SummedFile::Read(uint64_t offset, size_t size, char* out, size_t* count) const {
  TFS_RETURN_IF_ERROR(file->Read(offset, size, out, count));
  bytes += *count;
  crc32c = ExtendCrc(crc32c, {out, *count});
  return {};
}

FileScan::FileScan(std::string path, const ReadableOpener& open, Compression compression,
                   Scanner::Visitor visit)
    : path_(std::move(path)), compression_(compression), scanner_(std::move(visit)) {
  file_.file = ReadingAhead(open(path_));
}

void FileScan::BuildIndex(uint64_t total_file_bytes) {
  const uint64_t usual = compression_ == Compression::kNone ? kSpanBytes : kCompressedSpanBytes;
  index_.emplace(std::min(usual * (1 + total_file_bytes / kSpanBytes / kMaxSpans), kMaxSpanBytes));
  scanner_.set_index(&*index_);
  snapshot_file_bytes_ = total_file_bytes / kMaxSnapshots;
}

Status FileScan::Step() {
  Status status;
  for (int i = 0; i < kPiecesInAStep && status.ok() && !done_; ++i) status = Advance();
  if (status.code() == Code::kDataLoss) return DataLoss(path_, " is damaged: ", status.message());
  if (status.code() != Code::kInvalidArgument) return status;
  return InvalidArgument(path_, ": ", status.message());
}

Status FileScan::Advance() {
  char* const piece = piece_.Reserve(kPieceBytes);
  size_t count = 0;
  const Status read = compression_ == Compression::kNone
                          ? file_.Read(file_.bytes, kPieceBytes, piece, &count)
                          : Inflate(piece, &count);
  // What came before the damage is fed first, so that the error names the right record.
  TFS_RETURN_IF_ERROR(scanner_.Feed({piece, count}));
  if (read.code() == Code::kDataLoss) return scanner_.Error(read.code(), read.message());
  TFS_RETURN_IF_ERROR(read);
  done_ = count < kPieceBytes;
  return done_ ? scanner_.Finish() : Status();
}

Status FileScan::Inflate(char* out, size_t* count) {
  if (!inflater_) TFS_RETURN_IF_ERROR(inflater_.emplace(file_, compression_).Start({}));
  const Restart last = snapshots_.empty() ? Restart() : snapshots_.back();
  if (index_ && inflater_->offset() >= last.offset + kSnapshotBytes &&
      inflater_->file_offset() > last.file_offset + snapshot_file_bytes_) {
    TFS_RETURN_IF_ERROR(inflater_->Snapshot(&snapshots_.emplace_back()));
  }
  return inflater_->Read(kPieceBytes, out, count);
}

Status FileScan::TakeIndex(std::unique_ptr<SeekIndex>* index) {
  const SeekIndexSummary summary = index_->Finish({});
  return SeekIndex::Load(FileInMemory(std::move(index_->output())), summary, std::move(snapshots_),
                         index);
}

}  // namespace tfs
