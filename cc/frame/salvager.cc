#include "cc/frame/salvager.h"

#include <algorithm>

namespace tfs {
namespace {

constexpr uint64_t kPieceBytes = 256 << 10;
// Damaged frames that overlap make the same bytes be checked again. Once that has cost this many
// passes over the file, nothing more is looked for inside a damaged frame.
constexpr uint64_t kMaxFailedPasses = 8;

}  // namespace

Status Salvager::View(uint64_t offset, size_t size, std::string_view* bytes) {
  if (offset < held_offset_ || offset + size > held_offset_ + held_.size()) {
    // A step back is short and frequent among small frames, so some earlier bytes are held too.
    held_offset_ = offset - std::min(offset, kPieceBytes / 8);
    const size_t wanted =
        std::min(offset + std::max<uint64_t>(size, kPieceBytes), file_bytes_) - held_offset_;
    size_t count;
    held_.Clear();
    TFS_RETURN_IF_ERROR(file_.Read(held_offset_, wanted, held_.Reserve(wanted), &count));
    if (count < wanted) return DataLoss("it has shrunk while it was read");
    held_.Extend(count);
  }
  *bytes = held_.view().substr(offset - held_offset_, size);
  return {};
}

Status Salvager::ReadHeader(uint64_t offset, uint64_t* frame_bytes) {
  *frame_bytes = 0;
  if (offset + kFrameHeader > file_bytes_) return {};
  std::string_view header;
  TFS_RETURN_IF_ERROR(View(offset, kFrameHeader, &header));
  if (Load<uint64_t>(header.data()) <= kMaxRecordBytes && LengthIsSound(header.data())) {
    *frame_bytes = FrameSize(header.data());
  }
  return {};
}

// The data is checked in pieces, so no memory is taken on the word of a length.
Status Salvager::Examine(uint64_t offset, Frame* frame) {
  *frame = {};
  TFS_RETURN_IF_ERROR(ReadHeader(offset, &frame->bytes));
  if (frame->bytes == 0 || offset + frame->bytes > file_bytes_) return {};
  const uint64_t footer = offset + frame->bytes - kFrameFooter;
  uint32_t crc = 0;
  std::string_view bytes;
  for (uint64_t at = offset + kFrameHeader; at < footer; at += bytes.size()) {
    TFS_RETURN_IF_ERROR(View(at, std::min(footer - at, kPieceBytes), &bytes));
    crc = ExtendCrc(crc, bytes);
  }
  TFS_RETURN_IF_ERROR(View(footer, kFrameFooter, &bytes));
  frame->is_sound = MaskCrc(crc) == Load<uint32_t>(bytes.data());
  if (!frame->is_sound) failed_bytes_ += frame->bytes;
  return {};
}

void Salvager::EndGap() {
  if (offset_ == gap_begin_) return;
  gaps_.push_back({gap_begin_, offset_, sound_bytes_, claim_end_ == offset_ ? num_claims_ : -1});
}

void Salvager::SkipTo(uint64_t offset) {
  offset_ = std::min(offset, file_bytes_);
  if (done()) EndGap();
}

Status Salvager::Take(uint64_t frame_bytes) {
  std::string_view bytes;
  if (visit_) {
    TFS_RETURN_IF_ERROR(View(offset_ + kFrameHeader, frame_bytes - kFrameOverhead, &bytes));
    if (const Status status = visit_(bytes); !status.ok()) {
      return Status(status.code(),
                    Concat("the record at offset ", offset_, ": ", status.message()));
    }
  }
  TFS_RETURN_IF_ERROR(View(offset_ + frame_bytes - kFrameFooter, kFrameFooter, &bytes));
  index_->AddFrame(frame_bytes, Load<uint32_t>(bytes.data()));
  EndGap();
  ++num_records_;
  sound_bytes_ += frame_bytes;
  offset_ += frame_bytes;
  gap_begin_ = claim_end_ = offset_;
  num_claims_ = 0;
  return {};
}

// A damaged frame begins here, outside any claim. `frame_bytes` is 0 if its header is not sound.
Status Salvager::Claim(uint64_t frame_bytes) {
  if (frame_bytes == 0) {
    if (offset_ != claim_end_ || offset_ + kFrameOverhead > file_bytes_) return {};
    // A frame was due here. Its length is right if it leads to a header or to the file's end.
    std::string_view length;
    TFS_RETURN_IF_ERROR(View(offset_, sizeof(uint64_t), &length));
    if (Load<uint64_t>(length.data()) > kMaxRecordBytes) return {};
    frame_bytes = FrameSize(length.data());
    uint64_t next;
    TFS_RETURN_IF_ERROR(ReadHeader(offset_ + frame_bytes, &next));
    if (next == 0 && offset_ + frame_bytes != file_bytes_) return {};
  }
  num_claims_ = offset_ == claim_end_ && num_claims_ >= 0 ? num_claims_ + 1 : -1;
  claim_end_ = offset_ + frame_bytes;
  return {};
}

// Takes the frame at the present offset, or moves on.
Status Salvager::Try() {
  Frame frame;
  TFS_RETURN_IF_ERROR(Examine(offset_, &frame));
  const bool is_claimed = offset_ < claim_end_;
  if (frame.is_sound && !is_claimed) return Take(frame.bytes);
  uint64_t next = offset_;
  if (frame.is_sound) {
    const uint64_t first_bytes = frame.bytes, goal = std::min(claim_end_, file_bytes_);
    while (frame.is_sound) {
      next += frame.bytes;
      if (next >= goal) return Take(first_bytes);
      TFS_RETURN_IF_ERROR(Examine(next, &frame));
    }
  } else if (!is_claimed) {
    TFS_RETURN_IF_ERROR(Claim(frame.bytes));
  }
  // Now `frame` is the one at `next`, and is not sound.
  const bool looks_inside = failed_bytes_ / kMaxFailedPasses <= file_bytes_;
  SkipTo(next + (looks_inside || frame.bytes == 0 ? 1 : frame.bytes));
  return {};
}

Status Salvager::Advance(uint64_t bytes) {
  for (const uint64_t end = offset_ + bytes; offset_ < end && !done();) TFS_RETURN_IF_ERROR(Try());
  return {};
}

}  // namespace tfs
