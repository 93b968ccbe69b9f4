#include "cc/read/file_scan.h"

#include "cc/io/read_ahead.h"
#include "cc/read/inflated_file.h"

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
    : path_(std::move(path)),
      open_(open),
      compression_(compression),
      visit_(std::move(visit)),
      scanner_(visit_) {
  file_.file = ReadingAhead(open(path_));
  scanner_.set_check_ahead([this](uint64_t record) { return CheckThrough(record); });
}

// Has a second scan, which holds no record, go ahead to the end of this one.
Status FileScan::CheckThrough(uint64_t record) {
  if (!scout_) scout_ = std::make_unique<FileScan>(path_, open_, compression_);
  while (scout_status_.ok() && !scout_->done() && scout_->num_records() <= record) {
    scout_status_ = scout_->Advance();
  }
  return scout_->num_records() > record ? Status() : scout_status_;
}

void FileScan::BuildIndex(uint64_t total_file_bytes) {
  const uint64_t usual = compression_ == Compression::kNone ? kSpanBytes : kCompressedSpanBytes;
  index_.emplace(std::min(usual * (1 + total_file_bytes / kSpanBytes / kMaxSpans), kMaxSpanBytes));
  scanner_.set_index(&*index_);
  mark_file_bytes_ = total_file_bytes / kMaxMarks;
}

Status FileScan::SkipDamage(uint64_t file_bytes, const std::string& index_path,
                            SeekIndexSummary summary) {
  skips_damage_ = true;
  if (compression_ == Compression::kNone) {
    plain_ = open_(path_);
    salvager_.emplace(*file_.file, file_bytes, visit_, &*index_);
  } else if (!index_path.empty()) {
    std::unique_ptr<SeekIndex> stored;
    TFS_RETURN_IF_ERROR(SeekIndex::Load(open_(index_path), summary, &stored));
    const uint64_t stream_bytes = stored->num_bytes();
    if (stream_bytes / kMaxDeflateRatio > file_bytes) return DataLoss("describes another file");
    plain_ = InflatedFile(open_(path_), compression_, std::move(stored));
    salvager_.emplace(*plain_, stream_bytes, visit_, &*index_);
  }
  return {};
}

Status FileScan::Step() {
  Status status;
  for (int i = 0; i < kPiecesInAStep && status.ok() && !done_; ++i) status = Advance();
  if (status.code() == Code::kDataLoss && skips_damage_ && !salvager_) {
    lost_end_.push_back({scanner_.offset(), UINT64_MAX, scanner_.offset()});
    done_ = true;
    return {};
  }
  if (status.code() == Code::kDataLoss) return DataLoss(path_, " is damaged: ", status.message());
  if (status.code() != Code::kInvalidArgument) return status;
  return InvalidArgument(path_, ": ", status.message());
}

Status FileScan::Advance() {
  if (salvager_) {
    TFS_RETURN_IF_ERROR(salvager_->Advance(kPieceBytes));
    done_ = salvager_->done();
    return {};
  }
  char* const piece = piece_.Reserve(kPieceBytes);
  size_t count = 0;
  const Status read = compression_ == Compression::kNone
                          ? file_.Read(file_.bytes, kPieceBytes, piece, &count)
                          : Inflate(piece, &count);
  // What came before the damage is fed first, so that the error names the right record.
  TFS_RETURN_IF_ERROR(scanner_.Feed({piece, count}));
  if (read.code() == Code::kDataLoss) return scanner_.Error(read.code(), read.message());
  TFS_RETURN_IF_ERROR(read);
  done_ = inflater_ ? inflater_->ended() : count < kPieceBytes;
  return done_ ? scanner_.Finish() : Status();
}

bool FileScan::MarkIsDue() const {
  // The inflater has read a few bytes more than it has used.
  constexpr uint64_t kLookahead = 16;
  return index_ && inflater_->offset() >= last_mark_.offset + kMarkBytes &&
         inflater_->file_offset() > last_mark_.file_offset + mark_file_bytes_ + kLookahead;
}

Status FileScan::Inflate(char* out, size_t* count) {
  if (!inflater_) TFS_RETURN_IF_ERROR(inflater_.emplace(file_, compression_).Start({}));
  if (!MarkIsDue()) return inflater_->Read(kPieceBytes, out, count);
  TFS_RETURN_IF_ERROR(inflater_->ReadToRestart(kPieceBytes, out, count));
  if (!inflater_->CanRestart()) return {};
  Buffer window;
  TFS_RETURN_IF_ERROR(inflater_->Mark(&last_mark_, &window));
  index_->AddMark(last_mark_, window.view());
  return {};
}

std::string_view FileScan::FinishIndex(SeekIndexSummary* summary) {
  *summary = index_->Finish({});
  return index_->output().view();
}

Status FileScan::TakeIndex(std::unique_ptr<SeekIndex>* index) {
  const SeekIndexSummary summary = index_->Finish({});
  TFS_RETURN_IF_ERROR(SeekIndex::Load(FileInMemory(std::move(index_->output())), summary, index));
  if (plain_ || !gaps().empty()) (*index)->set_damage({gaps(), plain_});
  return {};
}

}  // namespace tfs
